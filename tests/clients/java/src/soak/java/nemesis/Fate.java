package nemesis;

/** A transaction's fate follows from its random last byte, so every producer that is asked gives the same answer. */
final class Fate {
    private Fate() {
    }

    static boolean commits(byte[] body) {
        return (body[body.length - 1] & 3) != 0;
    }

    static boolean awaitsCheck(byte[] body) {
        return (body[body.length - 1] & 4) != 0;
    }
}
