package android.app;

import android.content.Context;
import host.Host;

public class Instrumentation {
    public Context getContext() {
        return Host.context("androidTest");
    }

    public Context getTargetContext() {
        return Host.context("main");
    }
}
