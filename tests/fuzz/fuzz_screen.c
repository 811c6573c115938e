/*
 * A reply to a signed request: a byte for its status and for what was asked, one that says how it
 * is split, lines of NAME:VALUE, an empty line, and the body. The value never comes out, and a
 * marked credential counts as handed out only where such a reply may hand one out.
 */
#include <assert.h>

#include "broker/reads.h"
#include "broker/screen.h"

#define VALUE "made-up/value+0123"
#define MARKED "marked"
#define OUTPUT_MAX (1U << 18)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct queue output;
static size_t heads;

static void on_head(void *context)
{
    const struct head *head = context;

    heads++;
    ARRAY_EACH (field, &head->fields)
        assert(!field_is_sent(field) || !strstr(field_text(head, field), VALUE));
}

static void on_data(void *context UNUSED, const char *data, size_t len)
{
    assert(heads == 1);
    queue_add(&output, data, len);
}

static bool is_full(void *context UNUSED)
{
    return output.len > OUTPUT_MAX;
}

/* Returns where the body starts, or NULL. */
static const char *read_head(struct head *head, const char *at, const char *end)
{
    for (const char *stop; (stop = memchr(at, '\n', (size_t)(end - at))); at = stop + 1) {
        const char *colon = memchr(at, ':', (size_t)(stop - at));

        if (stop == at)
            return at + 1;
        if (!colon ||
            !head_add(head, at, (size_t)(colon - at), colon + 1, (size_t)(stop - colon - 1)))
            break;
    }
    return NULL;
}

static enum screen_state pass_body(struct screen *screen, const char *at, const char *end,
                                   size_t piece)
{
    enum screen_state state = screen_go_on(screen, NULL);

    for (; at < end && state == SCREEN_GOES_ON; at += piece) {
        piece = (size_t)(end - at) < piece ? (size_t)(end - at) : piece;
        screen_take_data(screen, at, piece);
        state = screen_go_on(screen, NULL);
    }
    return state == SCREEN_GOES_ON ? screen_go_on(screen, &(struct head){0}) : state;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct outlet outlet = {on_head, on_data, is_full};
    static const unsigned statuses[] = {200, 200, 401, 206};
    static size_t round; /* so that no round finds what another has left in the ledger */
    const char *end = (const char *)data + size;
    AUTO(head_clear) struct head head = {.has_body = true};

    head_end_part(&head);
    const char *body = size > 2 ? read_head(&head, (const char *)data + 2, end) : NULL;

    if (!body)
        return -1;
    for (enum read_kind kind = READ_LFS_DOWNLOAD; kind <= READ_NPM_AUDIT; kind++)
        (void)reads_only(kind, &head, body, (size_t)(end - body));
    struct screen *screen = xcalloc(1, sizeof(*screen));

    *screen = (struct screen){.signer = xasprintf("place-%zu", round++),
                              .source = (data[0] >> 3) % 3,
                              .path = "/v2/",
                              .outlet = &outlet,
                              .context = &head};
    head.status = statuses[data[0] & 3];
    head.has_length = data[0] & 4;
    head.length = (uint64_t)(end - body);
    heads = 0;
    scrub_add(&screen->scrub, VALUE, "place");
    if (data[0] & 0x80) { /* the same fields serve as the request's */
        AUTO(head_clear) struct head request = head_copy(&head);

        screen_prepare_request(screen, "GET", &request);
    }
    screen_take_head(screen, &head, true);
    enum screen_state state = pass_body(screen, body, end, (size_t)data[1] + 1);
    size_t len = output.len;
    const void *passed = queue_bytes(&output);

    assert(screen->mode == SCREEN_PASSES || !memmem(passed, len, VALUE, strlen(VALUE)));
    assert(state != SCREEN_IS_DONE || (heads == 1 && (!head.has_length || head.length == len)));
    if (handouts_has_field(screen->signer, "authorization", MARKED))
        assert(head.status == 200 && screen->source != HANDS_OUT_NOTHING);
    if (handouts_find_cookie(screen->signer, MARKED).was_set)
        assert(head_find(&head, FIELD_SET_COOKIE) || screen->mode == SCREEN_REFUSES);
    queue_free(&output);
    screen_free(screen);
    return 0;
}
