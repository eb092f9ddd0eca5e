package org.junit;

public class Assert {
    public static void assertEquals(long expected, long actual) {
        assertEquals("", expected, actual);
    }

    public static void assertEquals(String message, long expected, long actual) {
        if (expected != actual) throw new AssertionError(message);
    }

    public static void assertEquals(String message, float expected, float actual, float delta) {
        if (!(Math.abs(expected - actual) <= delta)) throw new AssertionError(message);
    }
}
