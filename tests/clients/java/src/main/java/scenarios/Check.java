package scenarios;

import java.time.Duration;
import java.util.Objects;
import java.util.concurrent.Callable;

/** Assertions. */
final class Check {
    /** Ends a hang. It is shorter than a queue lock's lease, so a lock that was not freed is noticed. */
    static final Duration PATIENCE = Duration.ofSeconds(40);

    private Check() {
    }

    static void that(boolean condition, String expectation) {
        if (!condition) {
            throw new AssertionError(expectation);
        }
    }

    static void equal(String what, Object expected, Object actual) {
        if (!Objects.equals(expected, actual)) {
            throw new AssertionError(what + ": expected " + expected + ", got " + actual);
        }
    }

    static void fails(Class<? extends Exception> kind, String hint, Callable<?> call) {
        Object outcome;
        try {
            outcome = call.call();
        } catch (Exception failure) {
            outcome = failure;
        }
        that(kind.isInstance(outcome) && outcome.toString().contains(hint),
            "expected a " + kind.getSimpleName() + " that says \"" + hint + "\", got " + outcome);
    }

    /** Waits for {@code actual} to yield {@code expected}. */
    static void eventually(String what, Object expected, Callable<?> actual) throws Exception {
        long deadline = System.nanoTime() + PATIENCE.toNanos();
        Object seen = actual.call();
        while (!expected.equals(seen) && System.nanoTime() - deadline < 0) {
            Thread.sleep(20);
            seen = actual.call();
        }
        equal(what, expected, seen);
    }
}
