package nemesis;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;

/** Threads that each repeat one step until they are stopped. */
final class Workers {
    private static final int PAUSE_AFTER_FAILURE_MILLIS = 100;

    private final List<Thread> threads = new ArrayList<>();
    private volatile boolean isStopping;

    /** A step returns the milliseconds to pause after it. It records its own writes, whatever their outcome. */
    void repeat(Callable<Integer> step) {
        Thread thread = new Thread(() -> {
            try {
                while (!isStopping) {
                    Thread.sleep(attempt(step));
                }
            } catch (InterruptedException stopped) {
                Thread.currentThread().interrupt();
            }
        });
        threads.add(thread);
        thread.start();
    }

    private static int attempt(Callable<Integer> step) {
        try {
            return step.call();
        } catch (RuntimeException mistake) {
            mistake.printStackTrace();
            return PAUSE_AFTER_FAILURE_MILLIS;
        } catch (Exception unanswered) {
            return PAUSE_AFTER_FAILURE_MILLIS;
        }
    }

    void stop() throws InterruptedException {
        isStopping = true;
        for (Thread thread : threads) {
            thread.join();
        }
    }
}
