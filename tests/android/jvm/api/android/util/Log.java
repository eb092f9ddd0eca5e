package android.util;

public final class Log {
    public static int i(String tag, String msg) {
        System.out.println(tag + ": " + msg);
        return 0;
    }
}
