#include "client/cli/history/receipt.h"

#include "client/cli/history/reader.h"
#include "client/cli/history/receipt_print.h"
#include "client/cli/history/stored_receipt.h"
#include "client/ipc/receipt.h"
#include "client/output/output.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct search {
    struct arena arena;
    bool found;
    Wire__Receipt *receipt; /* NULL unless it is whole */
};

static void take_lease(void *context, const struct past_lease *lease)
{
    struct search *search = context;
    Wire__Receipt *receipt = must(arena_new_message(&search->arena, &wire__receipt__descriptor));

    receipt->lease = lease->id;
    receipt->gpus = must(arena_alloc(&search->arena, lease->gpu_count * sizeof(Wire__GpuReceipt *)));
    while (receipt->n_gpus < lease->gpu_count &&
           (receipt->gpus[receipt->n_gpus] = past_receipt(&lease->gpus[receipt->n_gpus], &search->arena)))
        receipt->n_gpus++;
    search->found = true;
    search->receipt = receipt->n_gpus > 0 && receipt->n_gpus == lease->gpu_count ? receipt : NULL;
}

/* Puts an ended lease's receipt in the reply that brought the history, as if the daemon had sent it. */
static int find_in_history(struct search *search, uint64_t id, struct reply *reply)
{
    Wire__HistoryQuery query = WIRE__HISTORY_QUERY__INIT;
    struct past past = {0};

    query.has_lease = true;
    query.lease = id;
    int r = past_ask(&past, &query, reply);
    if (r == 0)
        r = past_read(&past, reply->fds.fd[0], &(struct past_visitor){.context = search, .lease = take_lease});
    if (r < 0)
        return r;
    if (!search->found && past.withheld)
        return client_fail(-EACCES, "lease %" PRIu64 " is not yours: ask its owner or an admin for the receipt", id);
    if (!search->found)
        return client_fail(-ENOENT, "no lease %" PRIu64 " is on record for this boot: `gpuvalet history` lists them",
                           id);
    if (!search->receipt)
        return client_fail(-ENOENT,
                           "the history has no receipt for lease %" PRIu64 ": an older gpuvaletd granted it, or the "
                           "record of that is lost. `gpuvalet history` shows what is left",
                           id);
    reply->message->receipt = search->receipt;
    return 0;
}

static int show(const Wire__Receipt *receipt, bool json)
{
    (json ? receipt_print_json : receipt_print_text)(receipt);
    for (size_t i = 0; i < receipt->n_gpus; i++)
        if (receipt->gpus[i]->shortfall)
            return EXIT_FAILURE;
    return EX_OK;
}

static int run(int argc, char **argv)
{
    struct reply reply = REPLY_INIT;
    struct search search = {.arena = ARENA(SIZE_MAX)};
    bool json = false;

    while (command_next_option(&receipt_command, argc, argv) == OPTION_JSON)
        json = true;
    if (argc - optind > 1)
        usage_error("receipt takes one lease; run the command once for each");
    uint64_t named = optind < argc ? option_number("receipt", argv[optind], 1, UINT64_MAX) : 0;
    uint64_t id = named ? named : receipt_inherited_lease();
    int r = receipt_ask(named, &reply);
    if (r == -ENOENT && id)
        r = find_in_history(&search, id, &reply);
    int status = r < 0 ? report_failure(r) : show(reply.message->receipt, json);
    arena_free(&search.arena);
    reply_free(&reply);
    return status;
}

const struct command receipt_command = {
    .name = "receipt",
    .summary = "show what was done to your GPUs before you got them",
    .operands = "[LEASE]",
    .description = "Shows, for each GPU of a lease, when the last holder left, which cleaner ran, how much VRAM was "
                   "written, when a canary last passed, and the kernel, firmware and serial number. Without a lease's "
                   "number it takes the job that it runs in, else your reservation or your only lease. It exits with "
                   "1 if any part of the clean was skipped or incomplete.",
    .options = (const struct command_option[]){JSON_OPTION, {0}},
    .run = run,
};
