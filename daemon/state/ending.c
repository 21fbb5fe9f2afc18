#include "daemon/state/ending.h"

#include <stdlib.h>

struct ending *ending_new(struct state *state, const struct ending *fields)
{
    struct ending *ending = malloc(sizeof(*ending));
    struct ending *later = TAILQ_FIRST(&state->endings);

    if (!ending)
        return NULL;
    *ending = *fields;
    while (later && later->ended_at <= ending->ended_at)
        later = TAILQ_NEXT(later, link);
    if (later)
        TAILQ_INSERT_BEFORE(later, ending, link);
    else
        TAILQ_INSERT_TAIL(&state->endings, ending, link);
    return ending;
}

void ending_free(struct state *state, struct ending *ending)
{
    TAILQ_REMOVE(&state->endings, ending, link);
    free(ending);
}

void endings_free(struct state *state)
{
    for (struct ending *ending = TAILQ_FIRST(&state->endings), *next; ending; ending = next) {
        next = TAILQ_NEXT(ending, link);
        ending_free(state, ending);
    }
}

struct ending *ending_beyond(const struct state *state, uid_t uid, unsigned count)
{
    struct ending *oldest = NULL;
    struct ending *ending;
    unsigned found = 0;

    TAILQ_FOREACH(ending, &state->endings, link)
        if (ending->uid == uid && found++ == 0)
            oldest = ending;
    return found > count ? oldest : NULL;
}
