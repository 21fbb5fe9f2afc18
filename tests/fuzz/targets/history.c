/* The input is a history file. The daemon trims it, digests it and answers from it, and `gpuvalet history` reads,
 * filters and prints the answer. */
#include "client/cli/history/print_csv.h"
#include "client/cli/history/print_json.h"
#include "client/cli/history/print_text.h"
#include "client/cli/history/receipt_print.h"
#include "client/cli/history/stored_receipt.h"
#include "client/output/output.h"
#include "common/base/scope.h"
#include "daemon/store/history_answer.h"
#include "daemon/store/history_trim.h"
#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <sys/stat.h>

#define LATER UINT64_C(1900000000000)

static const char *directory;

static void print_each_way(const struct selection *selection, const struct past_lease *lease, const char *user)
{
    struct arena arena = ARENA(SIZE_MAX);

    for (size_t i = 0; i < lease->gpu_count; i++) {
        Wire__GpuReceipt *receipt = past_receipt(&lease->gpus[i], &arena);
        if (receipt)
            receipt_print_text(&(Wire__Receipt){.n_gpus = 1, .gpus = &receipt});
    }
    arena_free(&arena);
    past_print_lease(selection, lease, user);
    past_report_lease(selection, lease, user);
    past_csv_lease(selection, lease, user);
}

static void show(struct history_question question, const char *user, size_t gpu_count)
{
    Wire__Unit unit = WIRE__UNIT__INIT;
    Wire__Status status = WIRE__STATUS__INIT;
    struct selection selection = {
        .user = user, .from_at = question.from_at, .until_at = gpu_count ? LATER : 0, .print = print_each_way};
    struct past past = {.status = &status};
    AUTO_FREE char *answer = NULL;
    size_t size;

    unit.id = "0";
    unit.pci = "0000:01:00.0";
    status.n_gpus = 1;
    status.gpus = (Wire__Unit *[]){&unit};
    question.now = (struct moment){.at = LATER, .boot = "b"};
    FILE *out = open_memstream(&answer, &size);
    CHECK(out);
    history_answer(directory, &question, out);
    CHECK(fclose(out) == 0);

    AUTO_CLOSE int file = fuzz_file(answer, size);
    struct past_visitor printer = selection_printer(&selection);
    selection_start(&selection, (char *[]){"0", "02:00.0"}, gpu_count, &status);
    int r = past_read(&past, file, &printer);
    CHECK(r == 0 || r == -EIO); /* the input can have a last line of its own, which tells of a failure */
    selection_sort_users(&selection);
    past_print_rest(&selection, &past);
    past_report_rest(&selection, &past);
    selection_free(&selection);
    scratch_free();
    output_check();
}

void fuzz_start(void)
{
    directory = fuzz_path("history");
    CHECK(mkdir(directory, 0700) == 0);
    output_capture();
}

void fuzz_one(struct input input)
{
    AUTO_CLOSE int parent = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int file = openat(parent, history_file_name(1).text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    unlinkat(parent, history_digest_name(1).text, 0);
    CHECK(write(file, input.bytes, input.size) == (ssize_t)input.size);
    show((struct history_question){.uid = -1}, NULL, 0);
    show((struct history_question){.uid = 1001, .from_at = UINT64_C(1700000000000)}, "ada", 2);
    show((struct history_question){.uid = 1002, .lease = 1}, NULL, 0);
    CHECK(history_tidy(directory, input.size) == 0);
    show((struct history_question){.uid = -1}, NULL, 0);
    show((struct history_question){.uid = -1, .from_at = LATER}, NULL, 0);
}
