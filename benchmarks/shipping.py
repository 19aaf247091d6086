"""A 32 kB model on a microcontroller, in C, as a Python module, and loaded from its file."""

import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
from tables import CLASSES, split_table
from tasks import arguments, print_header, print_machine, print_row, timed

import corelet

CORTEX = "arm-none-eabi-gcc -Os -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16"
LINKING = (
    "-ffunction-sections -fdata-sections -Wl,--gc-sections --specs=nano.specs --specs=nosys.specs"
)
FIRMWARE = """#include "m.h"
double row[m_N_COLUMNS];
int main(void) { return (int)m_predict(row); }"""
TIMER = """#include <stdio.h>
#include <time.h>
#include "m.h"
static const double rows[][m_N_COLUMNS] = {%s};
int main(void) {
    volatile double total = 0;
    const clock_t start = clock();
    for (int at = 0; at < 200000; at++) total += m_predict(rows[at %% 100]);
    printf("%%f", 1e6 * (double)(clock() - start) / CLOCKS_PER_SEC / 200000);
}"""


def run(command, folder):
    return subprocess.check_output(command, cwd=folder, text=True, stderr=subprocess.DEVNULL)


def flash_bytes(folder):
    """Of a whole program, with the start-up code and the mathematics that it links."""
    (folder / "firmware.c").write_text(FIRMWARE)
    run(f"{CORTEX} {LINKING} firmware.c m.c -lm -o firmware".split(), folder)
    code, data = run(["arm-none-eabi-size", "firmware"], folder).splitlines()[1].split()[:2]
    return int(code) + int(data)


def c_microseconds(folder, model, X):
    columns = [
        column.vocabulary.codes(X[column.name].to_numpy(str))
        if column.kind == "category"
        else X[column.name]
        for column in model.input_format_.encoding.columns
        if column.kind != "gap"
    ]
    rows = np.nan_to_num(np.column_stack(columns)[:100].astype(float)).tolist()
    (folder / "timer.c").write_text(TIMER % str(rows)[1:-1].replace("[", "{").replace("]", "}"))
    run(["cc", "-O2", "timer.c", "m.c", "-lm", "-o", "timer"], folder)
    return float(run(["./timer"], folder))


def cold_ratio(folder, row):
    """A new process's first answer, over the time to start one and import NumPy."""
    codes = f"import m; m.predict({row.to_dict('list')})", "import numpy"
    times = [
        [timed(run, [sys.executable, "-c", code], folder)[1] for code in codes] for _ in range(15)
    ]
    module, numpy = np.median(times, axis=0)
    return module / numpy


def main():
    options = arguments(__doc__, ()).parse_args()
    print_machine()
    names = ("File, kB", "Cortex-M4 flash, kB", "C, µs", "Python module, cold", "Loaded model, ms")
    print_header("Table", *names)
    for name in ("bank_full", "magic04", "letter", "diamonds"):
        X, X_test, y, _ = split_table(name, options.data, 0)
        kind = corelet.CoresetClassifier if name in CLASSES else corelet.CoresetRegressor
        with tempfile.TemporaryDirectory() as place:
            folder, row = Path(place), X_test[:1]
            corelet.save(kind("32kB", random_state=0).fit(X, y), file := folder / "m.corelet")
            model = corelet.load(file)
            corelet.export(model, folder / "m.c")
            corelet.export(model, folder / "m.py")
            one_row = timeit.repeat("model.predict(row)", number=1, repeat=300, globals=locals())
            print_row(
                name,
                f"{file.stat().st_size / 1000:.1f}",
                f"{flash_bytes(folder) / 1000:.1f}",
                f"{c_microseconds(folder, model, X_test):.1f}",
                f"{cold_ratio(folder, row):.2f}× NumPy's import",
                f"{1000 * np.median(one_row):.2f}",
            )


if __name__ == "__main__":
    main()
