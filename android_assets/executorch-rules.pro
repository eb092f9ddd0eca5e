# ExecuTorch's native code reaches fbjni's classes by name, and its own rules don't keep them.
-keep class com.facebook.jni.** { *; }
-dontwarn javax.annotation.Nullable
