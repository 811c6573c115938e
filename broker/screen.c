#include "broker/screen.h"

#define OBJECT_WEIGHT 32 /* once parsed, even an empty one takes most of a KiB */
#define UNREADABLE                                                                                 \
    "postern: unreadable-reply: the server chose a coding or a range that the broker cannot "      \
    "search for the "                                                                              \
    "secret\n"

void screen_free(struct screen *screen)
{
    if (!screen)
        return;
    scrub_free(&screen->scrub);
    decoder_free(&screen->decoder);
    queue_free(&screen->waiting);
    if (screen->reader)
        json_tokener_free(screen->reader);
    free(screen->signer);
    free(screen);
}

size_t screen_weight(const struct screen *screen)
{
    if (!screen)
        return 0;
    return screen->waiting.size + (screen->decoder ? decoder_weight(screen->decoder) : 0) +
           (screen->reader ? OBJECT_WEIGHT * screen->read_len : 0);
}

/* ---- The request ---- */

static char *keep_cheap_codings(const char *list)
{
    AUTO_FREE char *copy = xstrdup(list);
    char *kept = NULL;

    for (char *rest = copy; rest;) {
        const char *item = strsep(&rest, ",");

        item += strspn(item, " \t");
        if (!text_starts_with(item, "gzip") && !text_starts_with(item, "deflate"))
            continue;
        text_append(&kept, kept ? ", " : "");
        text_append(&kept, item);
    }
    return kept;
}

/* A part of a compressed text cannot be decoded, and in UTF-16 nothing would be found. */
void screen_prepare_request(struct screen *screen, const char *method, struct head *head)
{
    screen->is_for_head = strcmp(method, "HEAD") == 0;
    if (strcmp(method, "GET") == 0)
        slice_widen(&screen->slice, head, scrub_reach(&screen->scrub));
    ARRAY_EACH (field, &head->fields) {
        field->is_withheld |= field->kind == FIELD_ACCEPT_CHARSET;
        if (field->kind != FIELD_ACCEPT_CODING || field->swapped)
            continue;
        if (!head_find(head, FIELD_RANGE))
            field->swapped = keep_cheap_codings(field_value(head, field));
        field->swapped = field->swapped ?: xstrdup("identity");
    }
}

/* ---- Heads ---- */

static void scrub_fields(struct screen *screen, struct head *head)
{
    ARRAY_EACH (field, &head->fields)
        if (field_is_sent(field))
            field->swapped = scrub_text(&screen->scrub, field_value(head, field));
}

/* `mark` is in lower case. For texts this short, strcasestr() takes longest over its tables. */
static bool has_mark(const char *text, const char *mark)
{
    for (; *text; text++)
        if ((*text | 0x20) == *mark && strncasecmp(text, mark, strlen(mark)) == 0)
            return true;
    return false;
}

/* An error may quote the request, whatever type it claims to have. */
static bool is_textual(const struct head *head)
{
    static const char *const marks[] = {"json",     "text/",      "xml",        "yaml",
                                        "toml",     "javascript", "urlencoded", "graphql",
                                        "message/", "multipart/"};
    const char *type = head_find(head, FIELD_CONTENT_TYPE);

    for (size_t i = 0; type && i < COUNT(marks); i++)
        if (has_mark(type, marks[i]))
            return !has_mark(type, "openxmlformats") || head->status >= 400;
    return !type || !*type || head->status >= 400;
}

/* Some servers put a character set there, which clients ignore. */
static bool is_no_coding(const char *coding)
{
    static const char *const words[] = {"", "identity", "none", "binary", "8bit", "utf-8", "utf8"};

    for (size_t i = 0; i < COUNT(words); i++)
        if (strcasecmp(coding, words[i]) == 0)
            return true;
    return false;
}

/* Returns false if it has a coding that cannot be undone, or more than one. */
static bool start_decoding(struct screen *screen, struct head *head)
{
    ARRAY_EACH (field, &head->fields) {
        const char *coding = field_value(head, field);

        if (field->kind != FIELD_CONTENT_CODING || is_no_coding(coding))
            continue;
        if (screen->decoder || !(screen->decoder = decoder_new(coding)))
            return false;
    }
    ARRAY_EACH (field, &head->fields)
        field->is_withheld |=
            screen->decoder && (field->kind == FIELD_CONTENT_CODING || field->kind == FIELD_DIGEST);
    return true;
}

static enum screen_mode choose_mode(struct screen *screen, struct head *head)
{
    bool hands_out = handouts_are_in(screen->source, head);
    bool is_part = slice_is_part(head);

    if (screen->scrub.forms.count == 0 || !head->has_body || screen->is_for_head ||
        head->status == 204 || head->status == 304)
        return SCREEN_PASSES;
    bool is_searched = hands_out || is_textual(head);

    if (is_part && (screen->slice.is_widened ? !slice_narrow(&screen->slice, head) : is_searched))
        return SCREEN_REFUSES;
    if (!is_searched)
        return SCREEN_PASSES;
    if (!start_decoding(screen, head) || (is_part && screen->decoder))
        return SCREEN_REFUSES;
    if (is_part)
        return SCREEN_STREAMS;
    if (hands_out)
        screen->reader = must(json_tokener_new());
    return head->has_length && head->length <= SCREEN_WHOLE_MAX && !screen->decoder &&
                   !has_mark(head_find(head, FIELD_CONTENT_TYPE) ?: "", "stream")
               ? SCREEN_COLLECTS
               : SCREEN_STREAMS;
}

void screen_take_head(struct screen *screen, struct head *head, bool is_final)
{
    AUTO_FREE char *phrase = scrub_text(&screen->scrub, head->text + head->target_at);

    if (phrase)
        head->text[head->target_at] = '\0';
    scrub_fields(screen, head);
    if (screen->path)
        handouts_read_challenge(screen->path, head);
    if (screen->signer)
        handouts_read_cookies(screen->signer, screen->is_bare, head);
    screen->head = head;
    screen->mode = is_final ? choose_mode(screen, head) : SCREEN_PASSES;
    if (screen->mode == SCREEN_REFUSES)
        head_make_answer(head, 502, strlen(UNREADABLE));
    head->has_length &= screen->mode != SCREEN_STREAMS || screen->slice.cuts;
    if (screen->mode != SCREEN_COLLECTS)
        screen->outlet->send_head(screen->context);
    if (screen->mode == SCREEN_REFUSES)
        screen->outlet->send_data(screen->context, UNREADABLE, strlen(UNREADABLE));
}

/* ---- Bodies ---- */

/* As it passes, since a client uses a token as soon as the JSON is complete. */
static void read_handouts(struct screen *screen, const char *data, size_t len)
{
    for (size_t i = 0; i < len; i++)
        screen->read_len += data[i] == '{' ? OBJECT_WEIGHT : 1;
    bool has_room = screen->read_len <= HANDOUT_BODY_MAX;
    AUTO_JSON json_object *body =
        has_room ? json_tokener_parse_ex(screen->reader, data, (int)len) : NULL;

    handouts_read_body(screen->signer, screen->source, body);
    if (!has_room || json_tokener_get_error(screen->reader) != json_tokener_continue)
        json_tokener_free(TAKE(screen->reader));
}

/* A part of a text cannot change its length, so one with the value in it goes no further. */
static bool is_spoilt(const struct screen *screen)
{
    return screen->slice.cuts && screen->scrub.has_replaced;
}

static void pass_on(struct screen *screen, const char *data, size_t len)
{
    slice_cut(&screen->slice, &data, &len);
    if (len > 0 && !is_spoilt(screen))
        screen->outlet->send_data(screen->context, data, len);
}

static void on_scrubbed(void *context, const char *data, size_t len)
{
    struct screen *screen = context;

    if (screen->reader)
        read_handouts(screen, data, len);
    if (screen->mode == SCREEN_COLLECTS)
        queue_add(&screen->waiting, data, len);
    else
        pass_on(screen, data, len);
}

void screen_take_data(struct screen *screen, const char *data, size_t len)
{
    if (screen->mode == SCREEN_PASSES)
        pass_on(screen, data, len);
    else if (screen->mode == SCREEN_REFUSES)
        return;
    else if (screen->decoder)
        queue_add(&screen->waiting, data, len);
    else
        scrub_feed(&screen->scrub, data, len, on_scrubbed, screen);
}

/* A few bytes can decode to gigabytes, so it goes no further than the client reads. */
static enum screen_state decode(struct screen *screen)
{
    char text[RECORD_BYTES];

    while (!screen->outlet->is_full(screen->context)) {
        size_t had = screen->waiting.len, left = had;
        const char *in = queue_bytes(&screen->waiting);
        ssize_t len = decoder_run(screen->decoder, &in, &left, text, sizeof(text));

        if (len < 0)
            return SCREEN_HAS_FAILED;
        if (len == 0 && left == had)
            return had > 0 ? SCREEN_HAS_FAILED : SCREEN_IS_DONE;
        queue_drop(&screen->waiting, had - left);
        scrub_feed(&screen->scrub, text, (size_t)len, on_scrubbed, screen);
    }
    return SCREEN_GOES_ON;
}

enum screen_state screen_go_on(struct screen *screen, struct head *trailers)
{
    if (screen->mode == SCREEN_REFUSES || is_spoilt(screen))
        return is_spoilt(screen) ? SCREEN_HAS_FAILED : SCREEN_IS_DONE;
    enum screen_state state = screen->decoder ? decode(screen) : SCREEN_IS_DONE;

    if (state != SCREEN_IS_DONE || !trailers)
        return state == SCREEN_HAS_FAILED ? state : SCREEN_GOES_ON;
    if (screen->decoder && !decoder_is_at_end(screen->decoder))
        return SCREEN_HAS_FAILED;
    decoder_free(&screen->decoder);
    scrub_finish(&screen->scrub, on_scrubbed, screen);
    if (screen->slice.left > 0)
        return SCREEN_HAS_FAILED;
    scrub_fields(screen, trailers);
    if (screen->mode == SCREEN_COLLECTS) {
        size_t len = screen->head->length = screen->waiting.len;

        screen->outlet->send_head(screen->context);
        screen->outlet->send_data(screen->context, queue_bytes(&screen->waiting), len);
        queue_free(&screen->waiting);
    }
    return SCREEN_IS_DONE;
}
