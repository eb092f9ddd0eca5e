package android.content.res;

import java.io.File;
import java.io.FileInputStream;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.io.InputStream;

public final class AssetManager {
    private final File folder;

    /** Not Android's: a folder stands in for the APK. */
    public AssetManager(File folder) {
        this.folder = folder;
    }

    public InputStream open(String fileName) throws IOException {
        return new FileInputStream(new File(folder, fileName));
    }

    public AssetFileDescriptor openFd(String fileName) throws IOException {
        if (Boolean.getBoolean("compressed")) {
            throw new FileNotFoundException("It is probably compressed");
        }
        return new AssetFileDescriptor(new File(folder, fileName));
    }
}
