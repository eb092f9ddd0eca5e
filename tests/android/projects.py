"""Small Gradle projects, laid out in the ways that real ones are."""

from mobileflower.android.bundle.generated import stamped

SETTINGS = {"settings.gradle": "include ':app'\n"}

MANIFEST = """\
<manifest xmlns:android="http://schemas.android.com/apk/res/android">
    <!--
    </application>
    -->
    <application android:label="Garden">
    </application>
</manifest>
"""

KOTLIN_CATALOGUE = {
    "settings.gradle.kts": 'include(":app", ":core", ":watch")\n',
    "build.gradle.kts": "plugins {\n    alias(libs.plugins.android.application) apply false\n}\n",
    "gradle/libs.versions.toml": """\
[versions]
agp = "8.9.0"
lowest-sdk = "24" # for the camera

[libraries]
core-ktx = { group = "androidx.core", name = "core-ktx", version = "1.13.1" }

[plugins]
android-application = { id = "com.android.application", version.ref = "agp" }
kotlin = "org.jetbrains.kotlin.android:2.3.0"
""",
    "app/build.gradle.kts": """\
plugins {
    alias(libs.plugins.android.application)
    alias(libs.plugins.kotlin)
}

android {
    // namespace = "org.example.old"
    namespace = "in.example.garden"

    defaultConfig {
        minSdk = libs.versions.lowest.sdk.get().toInt()
        resValue("string", "odd", "} ${listOf("{").first()} // not a comment")
    }
}

dependencies {
    implementation(libs.core.ktx)
}
""",
    "core/build.gradle.kts": """\
plugins { id("com.android.library") }
android { namespace = "org.example.core"; defaultConfig { minSdk = 23 } }""",
    "watch/build.gradle.kts": """\
plugins { id("com.android.application") }
android { namespace = "org.example.watch" }
""",
}

GROOVY_JAVA = {
    **SETTINGS,
    "build.gradle": """\
buildscript { dependencies { classpath 'com.android.tools.build:gradle:4.2.2' } }
""",
    "gradle.properties": "lowestSdk=23\n",
    "app/src/main/AndroidManifest.xml": '<manifest\n  package="org.example.plain"/>\n',
    "app/build.gradle": """\
buildscript {
\tdependencies {
\t\tclasspath 'org.example:plugin:1.0'
\t}
}
apply plugin: 'com.android.application'

def tag = 'v1'.replaceAll(/['{]/, '')

android {
\tdefaultConfig {
\t\tminSdkVersion project.properties.lowestSdk.toInteger()
\t}
}
""",
}

FLUTTER = {
    "pubspec.yaml": "name: garden\n",
    "android/settings.gradle": "include ':app'\n",
    "android/app/src/main/kotlin/org/example/garden/MainActivity.kt": "",
    "android/app/build.gradle": """\
plugins {
    id "com.android.application"
    id "kotlin-android"
}
android {
    namespace "org.example.garden"
    defaultConfig {
        minSdkVersion flutter.minSdkVersion
    }
}
""",
}

REACT_NATIVE = {
    "node_modules/other/app/build.gradle": "apply plugin: 'com.android.application'\nandroid {}\n",
    "android/settings.gradle": "include ':app'\n",
    "android/build.gradle": "buildscript {\n    ext {\n        minSdkVersion = 24\n    }\n}\n",
    "android/app/build.gradle": """\
apply plugin: "com.android.application"
apply plugin: "org.jetbrains.kotlin.android"
android {
    namespace "org.example.react"
    defaultConfig {
        minSdkVersion rootProject.ext.minSdkVersion
    }
}
dependencies {
    if (useEngine) {
        implementation("org.example:engine")
    }
}
""",
}

CONVENTION_PLUGINS = {
    "settings.gradle.kts": 'include(":mobile")\n',
    "gradle.properties": "APP_ID=org.example.convention\n",
    "build-logic/rules/src/main/kotlin/Rules.kt": """\
object Sdk {
    const val LOWEST: Int = 26
}
fun Common.configure() {
    defaultConfig { minSdk = Sdk.LOWEST }
}
""",
    "mobile/src/main/java/org/example/Main.kt": "",
    "mobile/build.gradle.kts": """\
plugins {
    id("garden.android.application")
}
/* old /* nested { */ settings { */
configure<ApplicationExtension> {
    namespace = project.property("APP_ID").toString()
}
""",
}

MULTIPLATFORM = {
    "settings.gradle.kts": 'include(":composeApp")\n',
    "composeApp/src/androidMain/AndroidManifest.xml": "<manifest/>\n",
    "composeApp/build.gradle.kts": """\
plugins {
    kotlin("multiplatform")
    id("com.android.application")
}
val packageName = "org.example.shared"
android {
    namespace = "$packageName"
    defaultConfig {
        minSdk { version = release(28) }
    }
}
""",
}


def groovy(android="", dependencies="", min_sdk=24):
    script = f"""\
plugins {{ id 'com.android.application' }}
android {{
    namespace 'org.example.app'
    defaultConfig {{
        minSdk {min_sdk}
    }}
    {android}
}}
dependencies {{
    {dependencies}
}}
"""
    return {**SETTINGS, "app/build.gradle": script}


SUPPORT_APP = {
    **groovy(
        dependencies="implementation 'org.tensorflow:tensorflow-lite-support:0.4.4'\n"
        "    implementation 'org.tensorflow:tensorflow-lite-gpu:2.14.0'"
    ),
    "app/src/main/java/Mine.java": """\
class Mine {
    org.tensorflow.lite.support.image.TensorImage image;
    org.tensorflow.lite.gpu.GpuDelegate delegate;
}
""",
}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


def snapshot(root):
    files = (path for path in root.rglob("*") if path.is_file())
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in files}


def rename_package(root, namespace):
    """Move a stored app out of `org.example.app`, so that several can be compiled at once."""
    for name, content in snapshot(root).items():
        (root / name).unlink()
        if name.endswith((".kt", ".java", ".gradle")):
            content = content.replace(b"org.example.app", namespace.encode())
            if content.startswith(b"// Generated"):
                content = stamped(root / name, content.decode().partition("\n")[2])
        write(root, {name.replace("org/example/app", namespace.replace(".", "/")): content})
