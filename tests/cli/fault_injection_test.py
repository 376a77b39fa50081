#!/usr/bin/env python3
"""Usage: HONE_PROGRAM=build/bin/tune fault_injection_test.py [CLASS...]

Tests `tune` under concurrent use, SIGKILL, full disks, read-only directories and paths with special characters.
HONE_TEST_THOROUGH=1 raises the kill count from 4 to 50, and tests more disk sizes.
"""

import contextlib
import json
import os
import random
import shutil
import sqlite3
import struct
import subprocess
import tempfile
import time
import unittest
from pathlib import Path
from typing import Any

PROGRAM = os.path.abspath(os.environ["HONE_PROGRAM"])
THOROUGH = bool(os.environ.get("HONE_TEST_THOROUGH"))
DATA = Path(__file__).resolve().parent / "data"
MODEL = ["--model", "tiny.onnx", "--threads", "1"]  # The model is one 3x3 convolution, from 1x3x8x8 to 1x8x8x8.
TABLES = ["settings", "workloads", "trials", "plans", "contests", "layer_lists", "runs"]
Result = subprocess.CompletedProcess[str]


def write_npy(path: Path, shape: tuple[int, ...], count: int) -> None:
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}".ljust(117).encode() + b"\n"
    path.write_bytes(b"\x93NUMPY\x01\x00" + struct.pack(f"<H118s{count}f", 118, header, *range(count)))


class CommandTestCase(unittest.TestCase):
    prefix = "hone-test-"

    def setUp(self) -> None:
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory(prefix=self.prefix)))
        self.enterContext(contextlib.chdir(self.directory))
        shutil.copy(DATA / "tiny.onnx", ".")
        for name in ("tmp", "locks"):
            os.mkdir(name)
        self.env = os.environ | {"TMPDIR": str(self.directory / "tmp"), "HONE_TURNS": str(self.directory / "locks")}

    def start_process(self, *arguments: str) -> subprocess.Popen[str]:
        process = subprocess.Popen(arguments, env=self.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        self.addCleanup(process.kill)
        return process

    def run_command(self, *arguments: str) -> Result:
        return subprocess.run(arguments, env=self.env, capture_output=True, text=True, timeout=200)

    def run_hone(self, *arguments: str) -> str:
        result = self.run_command(PROGRAM, *arguments)
        self.assertEqual(result.returncode, 0, f"{arguments}: {result.stderr}")
        return result.stdout

    def query_rows(self, sql: str, file: str = "hone.db") -> list[Any]:
        with contextlib.closing(sqlite3.connect(file, timeout=60)) as database:
            return database.execute(sql).fetchall()

    def count_screened_trials(self) -> int:
        return self.query_rows("SELECT count(*) FROM trials WHERE phase = 'screen'")[0][0]

    def expect_error(self, result: Result, code: int, pattern: str) -> None:
        self.assertEqual(result.returncode, code, result.stderr)
        message = result.stderr[result.stderr.index("tune: ") :]
        self.assertLessEqual(message.count("\n"), 2, message)
        self.assertRegex(message, pattern)

    def expect_no_temporary_files(self) -> None:
        self.assertEqual([*self.directory.rglob(".hone-*"), *self.directory.glob("*-journal"), *os.listdir("tmp")], [])


class ConcurrencyTest(CommandTestCase):
    def test_concurrent_tuners_and_report_share_database_and_output_directory(self) -> None:
        search = [PROGRAM, *MODEL, "--trials", "2", "--strategy", "random", "--budget", "1m", "--seed"]
        tuners = [self.start_process(*search, str(seed)) for seed in range(4)]
        report_count = 0
        while any(tuner.poll() is None for tuner in tuners):
            if os.path.exists("hone.db"):
                self.run_hone("report", "--out", "site")
                report_count += 1
            time.sleep(0.01 if report_count == 0 else 0.3)
        for tuner in tuners:
            summary, progress = tuner.communicate()
            self.assertEqual(tuner.returncode, 0, progress)
            self.assertIn("2 trials (0 failed)", summary)
        self.assertGreater(report_count, 0)
        self.assertEqual((self.count_screened_trials(), len(self.query_rows("SELECT * FROM plans"))), (8, 4))
        self.expect_no_temporary_files()


class ProcessTerminationTest(CommandTestCase):
    def expect_complete_library_or_none(self) -> None:
        if os.path.exists("lib/libtiny.a"):
            json.loads(Path("lib/manifest.json").read_text())
            subprocess.run(["cc", "lib/example.c", "-Ilib", "lib/libtiny.a", "-lpthread", "-lm", "-ldl"], check=True)
            subprocess.run(["./a.out"], check=True, stdout=subprocess.DEVNULL)

    def test_sigkill_at_random_times_leaves_consistent_state(self) -> None:
        if THOROUGH:
            self.env["HONE_CACHE"] = str(self.directory / "cache")
        search = [*MODEL, "--trials", "2", "--budget", "10s", "--out", "lib"]
        generator = random.Random(1)
        max_delay, kill_count = 1.0, 0
        while kill_count < (50 if THOROUGH else 4):
            process = self.start_process(
                PROGRAM, *generator.choice([search, search, ["build", *MODEL, "--out", "lib"]])
            )
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max_delay * generator.random())
            process.kill()
            _, progress = process.communicate()
            self.assertIn(process.returncode, (0, -9), progress)
            kill_count += process.returncode != 0
            max_delay *= 1.2 if process.returncode != 0 else 0.7  # The delay converges to a run's duration.
            if os.path.exists("hone.db"):
                self.assertEqual(self.query_rows("PRAGMA integrity_check"), [("ok",)])
            self.expect_complete_library_or_none()
        self.run_hone(*search)
        self.assertEqual(self.query_rows("SELECT * FROM trials WHERE outcome != 'ok'"), [])
        distinct = self.query_rows("SELECT DISTINCT workload_id, schedule FROM trials WHERE phase = 'screen'")
        self.assertEqual(len(distinct), self.count_screened_trials())
        self.assertTrue(os.path.exists("lib/libtiny.a"))
        self.expect_complete_library_or_none()
        self.expect_no_temporary_files()


class DiskExhaustionTest(CommandTestCase):
    def run_on_small_disk(self, options: str, *arguments: str) -> Result:
        """Runs a command with a private tmpfs mounted at `disk`, and then copies that directory to `left`."""
        os.makedirs("disk", exist_ok=True)
        shutil.rmtree("left", ignore_errors=True)
        script = 'mount -t tmpfs -o "$0" none disk || exit 77; "$@"; code=$?; cp -r disk left; exit $code'
        result = self.run_command("unshare", "--map-root-user", "--mount", "sh", "-c", script, options, *arguments)
        if not os.path.exists("left"):
            self.skipTest("this container does not allow a private mount")
        return result

    def test_full_disk_is_environment_error_and_fails_no_trial(self) -> None:
        disk = self.directory / "disk"
        search = [PROGRAM, *MODEL, "--trials", "1", "--budget", "10s"]
        commands = {
            "database": [*search, "--db", "disk/hone.db"],
            "output": [*search, "--out", "disk/lib"],
            "TMPDIR": ["env", f"TMPDIR={disk}", *search],
            "cache": ["env", f"HONE_CACHE={disk}", *search],
        }
        limits = ["nr_inodes=1", "size=8k"]
        if THOROUGH:
            limits += [f"size={size}k" for size in (4, 16, 28, 40, 56, 68, 72, 80, 100, 128, 160)]
            limits += [f"nr_inodes={count}" for count in (2, 3, 5, 8, 12)]
        for location, arguments in commands.items():
            for limit in limits:
                with self.subTest(location=location, limit=limit):
                    result = self.run_on_small_disk(limit, *arguments)
                    if result.returncode == 0 and limit not in limits[:2]:
                        continue
                    self.expect_error(result, 3, "Free some|disk space")
                    self.assertEqual([*Path("left").rglob("*.a"), *Path("left").rglob(".hone-*")], [])
        self.assertEqual(self.query_rows("SELECT message FROM trials WHERE outcome != 'ok'"), [])

    def test_read_only_directory_error_names_option(self) -> None:
        os.mkdir("locked")
        self.run_hone(*MODEL, "--budget", "0", "--db", "locked/old.db")
        os.chmod("locked", 0o555)
        user = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
        search = [*user, PROGRAM, *MODEL, "--trials", "1"]
        self.expect_error(self.run_command(*search, "--out", "locked/lib"), 2, "'locked'.*denied.*--out")
        self.expect_error(self.run_command(*search, "--db", "locked/new.db"), 2, "'locked/new.db'.*--db")
        self.expect_error(self.run_command(*search, "--db", "locked/old.db"), 2, "'locked/old.db'.*read-only.*--db")
        for variable in ("TMPDIR", "HONE_CACHE"):
            result = self.run_command("env", f"{variable}={self.directory}/locked", *search)
            self.expect_error(result, 3, f"locked'.*denied.*{variable}")
        built = self.run_command(*user, PROGRAM, "build", *MODEL, "--db", "locked/old.db")
        self.assertEqual(built.returncode, 0, built.stderr)


class DatabaseFaultTest(CommandTestCase):
    def setUp(self) -> None:
        super().setUp()
        with contextlib.closing(sqlite3.connect("hone.db")) as database:
            database.executescript((DATA / "version1.sql").read_text())

    def test_version_1_keeps_all_rows_and_its_plans_build(self) -> None:
        rows = {table: self.query_rows(f"SELECT * FROM {table}") for table in TABLES}
        self.assertTrue(all(rows.values()))
        exported = json.loads(self.run_hone("db", "export"))
        for table in ("trials", "plans", "contests", "runs"):
            self.assertEqual(len(exported[table]), len(rows[table]), table)
        self.run_hone("report")

        models = {"tiny.onnx": [], "edsr": ["--shape", "1x9x7x3"]}
        for model, stored in self.query_rows("SELECT model_name, layers FROM plans"):
            self.run_hone("build", "--model", model, *models[model], "--target", "x86-64-linux-avx2", "--out", "lib")
            built = json.loads(Path("lib/manifest.json").read_text())["layers"]
            for old, new in zip(json.loads(stored), built, strict=True):
                self.assertLessEqual(old["schedule"].items(), new["schedule"].items())

        shutil.copy("hone.db", "old.db")
        for into in ("hone.db", "new.db"):  # Opening a database for writing migrates its schema.
            self.run_hone("db", "merge", "old.db", "--db", into)
            self.assertEqual(json.loads(self.run_hone("db", "export", "--db", into)), exported)

    def test_every_command_rejects_unsupported_database_without_modifying_it(self) -> None:
        shutil.copy("hone.db", "newer.db")
        self.query_rows("PRAGMA user_version = 1000", "newer.db")
        write_npy(Path("x.npy"), (1, 3, 8, 8), 192)
        commands = [[*arguments, *MODEL] for arguments in ([], ["build"], ["verify"], ["show"], ["bench", "--record"])]
        commands += [["run", *MODEL, "--input", "x.npy", "--output", "y.npy"], ["report"]]
        commands += [["db", "list"], ["db", "export"], ["db", "merge", "hone.db"]]
        for file, cause in {"newer.db": "from a newer Hone", "x.npy": "not a Hone database"}.items():
            before = Path(file).read_bytes()
            for arguments in commands:
                self.expect_error(self.run_command(PROGRAM, *arguments, "--db", file), 2, f"'{file}' is {cause}")
            self.assertEqual(Path(file).read_bytes(), before)


class PathEncodingTest(CommandTestCase):
    prefix = """-hone 'é' "名" $x;%s,@=\\ """

    def test_every_command_accepts_special_characters(self) -> None:
        name = """it's "ü 名" $(x)"""
        if THOROUGH:
            del self.env["HONE_CACHE"]
            self.env |= {"HOME": str(self.directory), "XDG_CACHE_HOME": ""}
        else:
            os.makedirs(self.env["HONE_CACHE"], exist_ok=True)
            os.symlink(self.env["HONE_CACHE"], "cache")
            self.env["HONE_CACHE"] = str(self.directory / "cache")
        os.rename("tiny.onnx", f"{name}.onnx")
        write_npy(Path(f"{name}.npy"), (1, 3, 8, 8), 192)
        Path(f"{name}.rules").write_text("")
        database = ["--db", f"{name}.db"]
        model = ["--model", f"{name}.onnx", "--threads", "1", "--rules", f"{name}.rules", *database]

        self.run_hone(*model, "--trials", "1", "--budget", "10s", "--input", f"{name}.npy", "--out", name)
        link_line = self.run_hone("build", *model, "--out", name).split("Link")[-1].strip()
        shutil.copy(f"{name}/example.c", "app.c")
        subprocess.run(f"{link_line} && ./a.out", shell=True, check=True, stdout=subprocess.DEVNULL)
        self.run_hone("run", *model, "--input", f"{name}.npy", "--output", f"{name}/{name}.npy")
        self.run_hone("run", *model, "--input", f"{name}.npy", "--expected", f"{name}/{name}.npy", "--output", "y.npy")
        self.run_hone("verify", *model, "--input", f"{name}.npy")
        self.run_hone("show", *model)
        self.run_hone("bench", *model, "--benchmark_min_time=0.01", f"--benchmark_out={name}.bench")
        config = {"models": [{"model": f"{name}.onnx", "input": f"{name}.npy"}], "db": f"{name}.db", "site": name}
        Path(f"{name}.json").write_text(json.dumps(config | {"bench_time": "0.01s"}))
        self.run_hone("nightly", f"{name}.json")
        self.run_hone("db", "merge", f"{name}.db", "--db", f"{name}/{name}.db")
        self.run_hone("report", "--db", f"{name}/{name}.db", "--out", f"{name}/{name}")
        self.assertEqual(self.query_rows("SELECT status FROM runs", f"{name}/{name}.db"), [("ok",)])
        for file in (f"{name}.bench", f"{name}/index.html", f"{name}/{name}/index.html"):
            self.assertTrue(os.path.exists(file), file)
        self.expect_no_temporary_files()


if __name__ == "__main__":
    unittest.main()
