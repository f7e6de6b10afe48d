package scenarios;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/**
 * Plays scenarios on request, side by side, so that many tests share one JVM.
 *
 * <p>Each line on stdin is {@code ID SCENARIO NAME_SERVER BROKER}, and for secured servers the application's and the
 * operator's keys. It is answered on stdout by {@code ID ok}, or by {@code ID} and a stack trace with its line breaks
 * escaped. The scenario {@code tags_filter} is the static method {@code tagsFilter}. The property {@code scenarios}
 * lists classes to search instead of the usual ones. The JVM ends when stdin does.
 */
public final class Main {
    private static final String SUBJECTS = "Sends,LightQueues,PushConsumers,LitePullConsumers,Lookups,Administration,"
        + "BatchQueues,CompactedTopics,Devices,"
        + "SqlFilters,Requests,Traces,Waits,Retries,Conflicts,PopConsumers,PopCalls,Clusters,Controllers,Failovers,"
        + "Slaves,Users";

    private Main() {
    }

    public static void main(String[] args) throws IOException {
        PrintStream verdicts = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        System.setOut(System.err);
        BufferedReader requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = requests.readLine(); line != null; line = requests.readLine()) {
            String[] words = line.split(" ");
            new Thread(() -> verdicts.println(words[0] + " " + play(words))).start();
        }
        Runtime.getRuntime().halt(0);
    }

    private static String play(String[] words) {
        try (Stage stage = new Stage(words[2], words[3], Arrays.copyOfRange(words, 4, words.length))) {
            find(words[1]).invoke(null, stage);
            return "ok";
        } catch (Throwable failure) {
            StringWriter trace = new StringWriter();
            Throwable cause = failure instanceof InvocationTargetException ? failure.getCause() : failure;
            cause.printStackTrace(new PrintWriter(trace));
            return trace.toString().replace("\n", "\\n");
        }
    }

    private static Method find(String scenario) {
        String name = Pattern.compile("_(.)").matcher(scenario).replaceAll(match -> match.group(1).toUpperCase());
        return Arrays.stream(System.getProperty("scenarios", SUBJECTS).split(","))
            .flatMap(Main::ifBuilt)
            .flatMap(subject -> Arrays.stream(subject.getDeclaredMethods()))
            .filter(method -> method.getName().equals(name))
            .findAny()
            .orElseThrow(() -> new IllegalArgumentException("no scenario is named " + name));
    }

    /** A class is left out for clients too old for it. */
    private static Stream<Class<?>> ifBuilt(String name) {
        try {
            return Stream.of(Class.forName("scenarios." + name));
        } catch (ClassNotFoundException leftOut) {
            return Stream.empty();
        }
    }
}
