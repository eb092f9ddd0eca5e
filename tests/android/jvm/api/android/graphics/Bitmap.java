package android.graphics;

public final class Bitmap {
    public enum Config { ARGB_8888, HARDWARE }

    private final int width;
    private final int[] argb;
    private final Config config;
    private boolean recycled;

    private Bitmap(int[] argb, int width, Config config) {
        this.argb = argb;
        this.width = width;
        this.config = config;
    }

    public static Bitmap createBitmap(int[] colors, int width, int height, Config config) {
        return new Bitmap(colors, width, config);
    }

    public int getWidth() {
        return width;
    }

    public int getHeight() {
        return argb.length / width;
    }

    public Config getConfig() {
        return config;
    }

    public Bitmap copy(Config config, boolean isMutable) {
        return new Bitmap(argb, width, config);
    }

    public void recycle() {
        recycled = true;
    }

    public void getPixels(int[] pixels, int offset, int stride, int x, int y, int width, int height) {
        if (recycled || config == Config.HARDWARE) {
            throw new IllegalStateException("The pixels can't be read");
        }
        if (x < 0 || y < 0 || x + width > getWidth() || y + height > getHeight() || stride < width) {
            throw new IllegalArgumentException("The rectangle is outside the bitmap");
        }
        for (int row = 0; row < height; row++) {
            System.arraycopy(argb, (y + row) * this.width + x, pixels, offset + row * stride, width);
        }
    }
}
