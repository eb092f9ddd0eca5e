"""Finding the module, and what is added to its Gradle files."""

import re
import tomllib
from importlib.metadata import version

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mobileflower import InputError
from mobileflower.android.bundle.app_module import find_module
from mobileflower.android.bundle.changes import Changes
from mobileflower.android.gradle.edits import edit_gradle
from mobileflower.android.gradle.runtime_choice import Needs
from mobileflower.android.gradle.script import GradleScript
from mobileflower.android.runtimes import RUNTIMES, version_numbers
from mobileflower.formats.registry import FORMATS
from tests.android import projects

LITERT = "com.google.ai.edge.litert:litert"
LATEST = str(RUNTIMES["tflite"].library)
LAYOUTS = [
    ("KOTLIN_CATALOGUE", "app/src/main/java", "in.example.garden", "kotlin", 24),
    ("GROOVY_JAVA", "app/src/main/java", "org.example.plain", "java", 23),
    ("FLUTTER", "android/app/src/main/kotlin", "org.example.garden", "kotlin", None),
    ("REACT_NATIVE", "android/app/src/main/java", "org.example.react", "kotlin", 24),
    ("CONVENTION_PLUGINS", "mobile/src/main/java", "org.example.convention", "kotlin", 26),
    ("MULTIPLATFORM", "composeApp/src/androidMain/kotlin", "org.example.shared", "kotlin", 28),
]


def edit(app, target="tflite", accelerator="cpu"):
    build = find_module(app, None, None).build
    changes = Changes(build.root)
    edit_gradle(changes, build, Needs(target, accelerator))
    changes.apply()
    return GradleScript.read(build.file), changes.steps


def keeps_every_line(before, after):
    remaining = iter(after.splitlines())
    return all(line in remaining for line in before.splitlines())


@pytest.mark.parametrize(("layout", "code", "namespace", "language", "min_sdk"), LAYOUTS)
def test_layouts_are_read(tmp_path, layout, code, namespace, language, min_sdk):
    module = find_module(projects.write(tmp_path, getattr(projects, layout)), None, None)
    assert (module.main.code, module.namespace) == (tmp_path / code, namespace)
    assert (module.language, module.build.min_sdk()) == (language, min_sdk)


@pytest.mark.parametrize("target", RUNTIMES)
@pytest.mark.parametrize("layout", [row[0] for row in LAYOUTS])
def test_lines_are_added_once_and_none_is_lost(tmp_path, layout, target):
    before = projects.snapshot(projects.write(tmp_path, getattr(projects, layout)))
    script, _ = edit(tmp_path, target)
    after = projects.snapshot(tmp_path)
    assert all(keeps_every_line(before[name], after[name]) for name in before)
    build = find_module(tmp_path, None, None).build
    assert RUNTIMES[target].library.module in [library.module for library in build.libraries]
    assert "androidTestImplementation(" in script.bodies("dependencies")[-1]
    assert "AndroidJUnitRunner" in script.bodies("android", "defaultConfig")[-1]
    assert re.search(rf'noCompress.*"{FORMATS[target].suffix[1:]}"', script.bodies("android")[-1])
    edit(tmp_path, target)
    assert projects.snapshot(tmp_path) == after


def test_an_old_plugin_gets_its_own_spelling_in_the_files_own_indentation(tmp_path):
    script, _ = edit(projects.write(tmp_path, projects.GROOVY_JAVA))
    assert '\n\taaptOptions {\n\t\tnoCompress("tflite")\n\t}\n}\n' in script.text
    assert LITERT not in script.bodies("buildscript")[0]


def test_a_catalogue_gets_the_library(tmp_path):
    script, steps = edit(projects.write(tmp_path, projects.KOTLIN_CATALOGUE))
    libraries = tomllib.loads((tmp_path / "gradle/libs.versions.toml").read_text())["libraries"]
    assert libraries["litert"]["module"] == LITERT
    assert "    implementation(libs.litert)\n" in script.text
    assert steps == []


def test_an_alias_in_use_is_left_alone(tmp_path):
    files = dict(projects.KOTLIN_CATALOGUE)
    name = "gradle/libs.versions.toml"
    files[name] = files[name].replace("[libraries]\n", '[libraries]\nlitert_gpu = "a:b:1"\n')
    script, _ = edit(projects.write(tmp_path, files))
    assert "implementation(libs.mobileflower.litert)" in script.text


def test_a_library_module_passes_its_keep_rules_on(tmp_path):
    core = projects.write(tmp_path, projects.KOTLIN_CATALOGUE) / "core"
    script, _ = edit(core, "executorch")
    assert 'consumerProguardFiles("executorch-rules.pro")' in script.bodies("android")[-1]
    assert "-keep class com.facebook.jni.**" in (core / "executorch-rules.pro").read_text()


def test_windows_line_ends_and_other_encodings_survive(tmp_path):
    files = projects.groovy(android="// Grüße")
    original = b"\xef\xbb\xbf" + files["app/build.gradle"].replace("\n", "\r\n").encode("cp1252")
    edit(projects.write(tmp_path, {**files, "app/build.gradle": original}))
    edited = (tmp_path / "app/build.gradle").read_bytes()
    assert keeps_every_line(original, edited)
    assert edited.count(b"\n") == edited.count(b"\r\n") > original.count(b"\n")


@pytest.mark.parametrize(
    ("declared", "advice"),
    [
        (f"implementation '{LITERT}:2.1.4'", None),
        (f"def lite = '1.4.1'\n    api(\"{LITERT}:${{lite}}\")", None),
        (f"implementation '{LITERT}:1.2.0'", "16 KB"),
        (f"implementation(\n'{LITERT}:2.0.3'\n)", "Interpreter"),
        (f"implementation '{LITERT}:+'", "any other LiteRT library"),
        ("api group: 'org.tensorflow', name: 'tensorflow-lite', version: '2.9.0'", "16 KB"),
    ],
)
def test_the_apps_own_runtime_is_never_doubled_or_changed(tmp_path, declared, advice):
    script, steps = edit(projects.write(tmp_path, projects.groovy(dependencies=declared)))
    assert 'implementation("' not in script.text.replace("androidTestImplementation", "")
    assert [advice in step.reason for step in steps] == ([True] if advice else [])


def test_a_commented_out_dependency_does_not_count(tmp_path):
    files = projects.groovy(dependencies=f"// implementation '{LITERT}:1.4.2'")
    script, _ = edit(projects.write(tmp_path, files))
    assert LATEST in script.code


@pytest.mark.parametrize(
    ("target", "accelerator", "needed"), [("tflite", "gpu", 24), ("executorch", "cpu", 26)]
)
def test_a_low_min_sdk_is_reported(tmp_path, target, accelerator, needed):
    script, [step] = edit(
        projects.write(tmp_path, projects.groovy(min_sdk=21)), target, accelerator
    )
    assert f"minSdk {needed} (the app has 21)" in step.reason
    assert "minSdk 21" in script.text


def with_kotlin(version):
    script = projects.groovy()["app/build.gradle"]
    plugins = f"plugins {{ id 'org.jetbrains.kotlin.android' version '{version}' apply false }}"
    applied = f"{script}apply plugin: 'kotlin-android'\n"
    return {**projects.SETTINGS, "build.gradle": plugins, "app/build.gradle": applied}


@pytest.mark.parametrize(
    ("files", "added"),
    [
        (projects.groovy(), LATEST),
        (with_kotlin("2.3.0"), LATEST),
        (with_kotlin("2.2.10"), f"{LITERT}:1.4.2"),
        (projects.groovy(min_sdk=23), f"{LITERT}:1.4.2"),
        (projects.groovy(dependencies=f"api '{LITERT}-support:1.4.0'"), f"{LITERT}:1.4.2"),
        (projects.groovy(dependencies=f"api '{LATEST.replace('t:2', 't-gpu:2')}'"), LATEST),
    ],
)
def test_an_app_gets_the_latest_litert_that_it_can_build_with(tmp_path, files, added):
    script, steps = edit(projects.write(tmp_path, files))
    assert (f'implementation("{added}")' in script.text, steps) == (True, [])


def test_tflites_own_libraries_stay_and_each_has_a_successor(tmp_path):
    script, [step] = edit(projects.write(tmp_path, projects.SUPPORT_APP))
    assert 'implementation("org.tensorflow:tensorflow-lite:2.14.0")' in script.text
    assert LITERT not in script.text
    successors = {line.split()[-1] for line in step.lines}
    assert successors == {f"{LITERT}{part}:1.4.2" for part in ("", "-support", "-gpu")}
    with pytest.raises(InputError, match="can't be in one app with org"):
        edit(tmp_path, accelerator="gpu")


def test_a_multiplatform_library_points_to_its_app(tmp_path):
    script = 'plugins { id("com.android.kotlin.multiplatform.library") }\nkotlin { android {} }\n'
    projects.write(tmp_path, {**projects.groovy(), "shared/build.gradle.kts": script})
    with pytest.raises(InputError, match=re.escape(f"that uses it: {tmp_path / 'app'}.")):
        find_module(tmp_path / "shared", None, None)
    assert find_module(tmp_path, None, None).build.folder == tmp_path / "app"


@pytest.mark.parametrize("ending", [b"\r", b"\r\n"])
@pytest.mark.parametrize("layout", [row[0] for row in LAYOUTS])
def test_line_ends_change_nothing_but_line_ends(tmp_path, layout, ending):
    def converted(root):
        return {name: text.replace(b"\n", ending) for name, text in projects.snapshot(root).items()}

    plain = projects.write(tmp_path / "plain", getattr(projects, layout))
    other = projects.write(tmp_path / "other", converted(plain))
    assert edit(other)[1] == edit(plain)[1]
    assert projects.snapshot(other) == converted(plain)


def test_a_script_that_cannot_be_followed_is_left_and_its_lines_are_printed(tmp_path):
    files = {
        **projects.groovy(android="def odd = $/it's/$"),
        "app/src/main/AndroidManifest.xml": "",
    }
    before = projects.snapshot(projects.write(tmp_path, files))
    _, [step] = edit(tmp_path)
    assert projects.snapshot(tmp_path) == before
    assert f'    implementation("{LATEST}")' in step.lines


def test_replaced_source_folders_are_used(tmp_path):
    sets = "sourceSets { main { java.srcDirs = ['src']\n assets.srcDirs = ['../data'] } }"
    module = find_module(projects.write(tmp_path, projects.groovy(android=sets)), None, None)
    assert (module.main.code, module.main.assets) == (tmp_path / "app/src", tmp_path / "data")
    assert module.test.assets == tmp_path / "app/src/androidTest/assets"


def test_several_apps_need_a_choice(tmp_path):
    script = projects.groovy()["app/build.gradle"]
    projects.write(tmp_path, {"free/build.gradle": script, "paid/build.gradle": script})
    with pytest.raises(InputError, match="several apps: free, paid"):
        find_module(tmp_path, None, None)


def test_a_broken_catalogue_is_named(tmp_path):
    projects.write(tmp_path, {**projects.KOTLIN_CATALOGUE, "gradle/libs.versions.toml": "[a\n"})
    with pytest.raises(InputError, match=r"libs\.versions\.toml isn't a valid .* line 1"):
        find_module(tmp_path, None, None)


def test_a_computed_namespace_is_asked_for_not_guessed(tmp_path):
    script = projects.groovy()["app/build.gradle"].replace(".app'", "' + suffix")
    projects.write(tmp_path, {"app/build.gradle": script})
    with pytest.raises(InputError, match="--namespace"):
        find_module(tmp_path, None, None)
    assert find_module(tmp_path, "org.example.given", None).namespace == "org.example.given"


@pytest.mark.parametrize(
    ("target", "package"), [("tflite", "ai-edge-litert"), ("executorch", "executorch")]
)
def test_the_apps_runtime_is_the_one_measured_here(target, package):
    assert RUNTIMES[target].line == version_numbers(version(package).partition("+")[0])[:2]


_DISTRACTIONS = st.lists(
    st.sampled_from(
        [
            "// dependencies { it's",
            "/* }\ndependencies {\n */",
            'x("}", "\\"{", "${y { "}" }}")',
            'x("""\ndependencies {\n"}\n""")',
            "x('}', 4 / 2, 6 / 3)",
            "other {\n dependencies {\n }\n}",
            "dependencies { inline() }",
        ]
    ),
    max_size=4,
).map(lambda lines: "".join(f"{line}\n" for line in lines))


@given(_DISTRACTIONS, _DISTRACTIONS, _DISTRACTIONS, st.booleans())
def test_a_line_lands_in_the_real_block(before, inside, after, kotlin):
    head, tail = f"{before}dependencies {{\n{inside}", f"}}\n{after}"
    grown = GradleScript(head + tail, kotlin=kotlin).with_line(["dependencies"], "added()")
    assert grown.parsed
    assert grown.text.startswith(head) and grown.text.endswith(tail)
    assert grown.text[len(head) : -len(tail)].strip() == "added()"
