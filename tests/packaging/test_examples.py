"""Runs the examples as a user would: test_examples.py EXAMPLES_DIRECTORY [MPIEXEC]."""

import gzip
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(__file__).parents[2]
DATA = Path("/usr/share/datasets/fashion-mnist")
EXAMPLES = Path(sys.argv[1])
MPIEXEC = sys.argv[2:]


def run(*command):
    return subprocess.run([str(word) for word in command], capture_output=True, text=True)


class Embedding(unittest.TestCase):
    def test_it_has_pytorchs_losses_on_the_cpu_and_on_the_emulated_gpu(self):
        expected = (SOURCE / "tests/data/methods.txt").read_text().split("case embedding\nout")[1].split()
        for program in ("embedding", "embedding_emulated"):
            result = run(EXAMPLES / program)
            self.assertEqual(result.returncode, 0, result.stderr)
            losses = re.findall(r"loss (\S+)", result.stdout)
            self.assertEqual(len(losses), len(expected))
            for ours, theirs in zip(losses, expected):
                self.assertAlmostEqual(float(ours), float(theirs), delta=2e-4)
            self.assertIn("49 of 49 sums are right", result.stdout)


@unittest.skipUnless(DATA.exists(), "dataset-fashion-mnist is not installed")
class Trainer(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.work = Path(directory.name)

    def accuracies(self, *flags, program=(EXAMPLES / "fashion_mnist",)):
        result = run(*program, *flags)
        self.assertEqual(result.returncode, 0, result.stderr)
        return [float(x) for x in re.findall(r"final test accuracy ([\d.]+)%", result.stdout)]

    def write_small_plain_files(self, count=256):
        for file in DATA.glob("*.gz"):
            header, size = (16, 784) if "images" in file.name else (8, 1)
            data = gzip.open(file).read(header + count * size)
            (self.work / file.stem).write_bytes(data[:4] + count.to_bytes(4, "big") + data[8:])

    def test_adam_passes_86_percent(self):
        [accuracy] = self.accuracies()
        self.assertGreaterEqual(accuracy, 86)

    @unittest.skipUnless(MPIEXEC, "MPI is not installed")
    def test_two_ranks_reach_the_accuracy_of_one_process(self):
        flags = ("--schedule", "cosine")  # a run that settles shows a smaller difference
        [alone] = self.accuracies(*flags)
        [together] = self.accuracies(*flags, program=(*MPIEXEC, "-n", 2, EXAMPLES / "fashion_mnist_mpi"))
        self.assertAlmostEqual(together, alone, delta=0.3)

    def test_compact_state_reaches_the_accuracy_of_float(self):
        def mean(state):
            flags = ("--schedule", "cosine", "--state", state)
            return sum(self.accuracies(*flags, "--seed", seed)[0] for seed in (1, 2, 3)) / 3

        wide = mean("float")
        for state in ("bfloat16", "8-bit"):
            self.assertAlmostEqual(mean(state), wide, delta=0.3)

    def test_every_optimizer_passes_80_percent(self):
        results = self.accuracies("--epochs", 2, "--compare", self.work / "curves.csv")
        self.assertEqual(len(results), 26)
        self.assertGreater(min(results), 80)
        self.assertEqual(len((self.work / "curves.csv").read_text().splitlines()), 1 + 26 * 24)

    def test_stepping_in_backward_ends_with_the_same_file(self):
        self.write_small_plain_files()
        for flags in (("--adaptive-clip", 1.05), ("--precision", "bfloat16", "--state", "8-bit", "--optimizer", "lamb")):
            for name, more in (("whole", ()), ("by-tensor", ("--in-backward",))):
                self.accuracies("--data", self.work, "--checkpoint", self.work / name, *flags, *more)
            self.assertEqual((self.work / "whole").read_bytes(), (self.work / "by-tensor").read_bytes())

    def test_a_resumed_run_ends_with_the_same_file(self):
        self.write_small_plain_files()
        runs = [("--precision", name) for name in ("float", "bfloat16", "bfloat16-stochastic", "float16")]
        runs += [("--optimizer", "muon", "--average", 0.9), ("--optimizer", "schedule_free_adamw")]
        runs += [("--state", "bfloat16"), ("--state", "8-bit")]
        for choice in runs:
            flags = ("--data", self.work, *choice, "--clip", 1, "--schedule", "step")
            self.accuracies(*flags, "--epochs", 3, "--checkpoint", self.work / "whole")
            self.accuracies(*flags, "--epochs", 1, "--checkpoint", self.work / "parts")
            self.accuracies(*flags, "--epochs", 3, "--checkpoint", self.work / "parts", "--resume")
            self.assertTrue((self.work / "whole").read_bytes() == (self.work / "parts").read_bytes())

    def rates(self, *flags):
        """Of the epochs that a run on the small files trains, at the start of each."""
        result = run(EXAMPLES / "fashion_mnist", "--data", self.work, "--checkpoint", self.work / "run", *flags)
        self.assertEqual(result.returncode, 0, result.stderr)
        return {int(epoch): float(rate) for epoch, rate in re.findall(r"epoch (\d+)/.* rate (\S+)", result.stdout)}

    def test_a_resumed_run_follows_its_flags(self):
        self.write_small_plain_files()
        self.assertEqual(self.rates("--schedule", "linear", "--epochs", 2, "--batch", 16), {1: 1e-3, 2: 5e-4})
        self.assertEqual(self.rates("--resume", "--epochs", 4, "--batch", 16), {3: 5e-4, 4: 2.5e-4})
        self.assertEqual(self.rates("--resume", "--epochs", 5, "--batch", 256), {5: 2e-4})
        self.assertEqual(self.rates("--resume", "--epochs", 6, "--rate", 0.06), {6: 0.01})
        self.assertEqual(self.rates("--resume", "--epochs", 7, "--schedule", "constant"), {7: 0.06})
        self.assertEqual(self.rates("--resume", "--epochs", 7), {})

    def test_a_run_that_diverges_fails_and_leaves_its_checkpoint(self):
        self.write_small_plain_files()
        self.rates("--optimizer", "sgd", "--epochs", 1)
        good = (self.work / "run").read_bytes()
        for batch in (16, 256):
            flags = ("--optimizer", "sgd", "--rate", 1e30, "--batch", batch, "--resume")
            result = run(EXAMPLES / "fashion_mnist", "--data", self.work, "--checkpoint", self.work / "run", *flags)
            self.assertEqual(result.returncode, 1)
            self.assertIn("not finite", result.stderr)
            self.assertTrue((self.work / "run").read_bytes() == good)

    def test_a_bad_checkpoint_path_is_named_before_training(self):
        result = run(EXAMPLES / "fashion_mnist", "--checkpoint", self.work / "no" / "such")
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertIn("no/such", result.stderr)

    def test_a_missing_or_damaged_file_is_named(self):
        self.write_small_plain_files()
        file = self.work / "t10k-labels-idx1-ubyte"
        good = file.read_bytes()
        packed = gzip.compress(good)
        wrong_checksum = packed[:-8] + bytes(4) + packed[-4:]
        for bad in (b"", good[:-1], good + b"0", good[:-1] + b"\x0a", packed[:-5], wrong_checksum, None):
            file.unlink() if bad is None else file.write_bytes(bad)
            result = run(EXAMPLES / "fashion_mnist", "--data", self.work)
            self.assertEqual(result.returncode, 1)
            self.assertIn(file.name, result.stderr)


unittest.main(argv=sys.argv[:1])
