#include "policies/paths.h"

#include <ctype.h>

struct segment {
    const char *at;
    size_t len;
};

static bool is_plain(unsigned char c)
{
    return (c < 0x80 && isalnum(c)) || c == '-' || c == '.' || c == '_' || c == '~' || c == '@' ||
           c == ':' || c == ';';
}

/* The byte that %XX stands for, or -1. */
static int decode_at(const char *at, const char *end)
{
    if (end - at < 3 || !isxdigit((unsigned char)at[1]) || !isxdigit((unsigned char)at[2]))
        return -1;
    return (int)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
}

static size_t separator_len(const char *at, enum path_reading reading)
{
    if (*at == '/')
        return 1;
    return reading == READ_SLASHES_DECODED && at[0] == '%' && at[1] == '2' && at[2] == 'F' ? 3 : 0;
}

/* `*at` is at a separator or the end, and moves to the next. */
static bool next_segment(const char **at, enum path_reading reading, struct segment *segment)
{
    if (!**at)
        return false;
    segment->at = *at += separator_len(*at, READ_SLASHES_DECODED);
    if (reading == READ_SCOPES_DECODED && **at == '@')
        reading = READ_SLASHES_DECODED;
    while (**at && !separator_len(*at, reading))
        ++*at;
    segment->len = (size_t)(*at - segment->at);
    return true;
}

static bool ends_with(struct segment segment, const char *end, size_t len)
{
    return segment.len >= len && strncasecmp(segment.at + segment.len - len, end, len) == 0;
}

/* Java's servers drop what follows a semicolon. */
static struct segment without_parameters(struct segment segment)
{
    const char *semicolon = memchr(segment.at, ';', segment.len);

    return (struct segment){segment.at, semicolon ? (size_t)(semicolon - segment.at) : segment.len};
}

/* A proxy that decodes a path may take the rest for a query. */
static struct segment without_query(struct segment segment)
{
    for (size_t len = 1; len < segment.len; len++)
        if (text_starts_with(segment.at + len, "%3F") || text_starts_with(segment.at + len, "%23"))
            return (struct segment){segment.at, len};
    return segment;
}

/* Windows's drop dots and spaces from the end. */
static struct segment trimmed(struct segment segment)
{
    while (ends_with(segment, ".", 1) || ends_with(segment, "%20", 3))
        segment.len -= segment.at[segment.len - 1] == '.' ? 1 : 3;
    return segment;
}

/* A slash at the very end starts no segment that matters. */
static const char *check_segments(const char *normal)
{
    struct segment segment;

    while (next_segment(&normal, READ_SLASHES_DECODED, &segment)) {
        struct segment bare = without_query(without_parameters(segment));

        if (bare.len > 0 && trimmed(bare).len == 0)
            return "a dot segment";
        if (bare.len == 0 && *normal)
            return "a doubled slash";
    }
    return NULL;
}

static const char *check_byte(int byte, const char *next, const char *end)
{
    if (byte == '\\')
        return "a backslash";
    if (byte < ' ' || byte == 0x7f || byte == 0xc0 || byte == 0xc1 ||
        (byte == 0xe0 && next < end &&
         ((*next == '%' ? decode_at(next, end) : *next) & 0xfe) == 0x80))
        return "a control character, or overlong UTF-8";
    /* %2541, and %25%34%31 as well. */
    for (int digits = 0; byte == '%' && next < end; digits++) {
        int c = *next == '%' ? decode_at(next, end) : (unsigned char)*next;

        next += *next == '%' ? 3 : 1;
        if (digits == 0 && (c == 'u' || c == 'U'))
            return "double encoding";
        if (c < 0 || !isxdigit(c))
            break;
        if (digits == 1)
            return "double encoding";
    }
    return NULL;
}

const char *path_normalise(const char *path, size_t len, bool is_rule, char *normal)
{
    const char *end = path + len, *doubt = NULL;
    char *to = normal;

    while (path < end) {
        int decoded = *path == '%' ? decode_at(path, end) : -1;
        unsigned char byte = (unsigned char)(decoded < 0 ? *path : decoded);

        path += decoded < 0 ? 1 : 3;
        if (is_plain(byte) || (decoded < 0 && (byte == '/' || (byte == '*' && is_rule)))) {
            *to++ = (char)byte;
            continue;
        }
        doubt = doubt
                    ?: decoded < 0 && byte == '%' ? "a % without two hexadecimal digits"
                                                  : check_byte(byte, path, end);
        to += sprintf(to, "%%%02X", byte);
    }
    *to = '\0';
    return doubt ?: check_segments(normal);
}

bool path_has_notation_at(const char *path, size_t at)
{
    /* After a word or a star, a colon starts a verb, as in /v1/models/m:predict. */
    if (path[at] == ':')
        return at > 0 && strchr("/-.=@_~", path[at - 1]);
    if (path[at] == '.')
        return path[at + 1] == '*' || path[at + 1] == '+';
    return path[at] && strchr("{}<>$[]()|^\\", path[at]);
}

bool path_format(const char *normal, char text[RULE_PATH_LEN_MAX + 1])
{
    char encoded[PATH_NORMAL_SIZE(RULE_PATH_LEN_MAX)], *to = encoded;

    for (size_t at = 0; normal[at] && at < RULE_PATH_LEN_MAX; at++) {
        if (path_has_notation_at(normal, at))
            to += sprintf(to, "%%%02X", normal[at]);
        else
            *to++ = normal[at];
    }
    *to = '\0';
    bool fits = to - encoded <= RULE_PATH_LEN_MAX;

    text_copy(text, RULE_PATH_LEN_MAX + 1, fits ? encoded : normal);
    return fits;
}

/* Only the latest star is ever tried again, so no pattern takes exponential time. */
static bool glob_matches(struct segment glob, struct segment text, bool any_case)
{
    size_t g = 0, t = 0, after_star = 0, swallowed = 0;

    while (t < text.len) {
        if (g < glob.len && glob.at[g] == '*') {
            after_star = ++g;
            swallowed = t;
        } else if (g < glob.len && (glob.at[g] == text.at[t] ||
                                    (any_case && tolower(glob.at[g]) == tolower(text.at[t])))) {
            g++;
            t++;
        } else if (after_star) {
            g = after_star;
            t = swallowed += text.at[swallowed] == '%' ? 3 : 1;
        } else {
            return false;
        }
    }
    while (g < glob.len && glob.at[g] == '*')
        g++;
    return g == glob.len;
}

static struct segment without_git(struct segment segment, bool any_case)
{
    bool has_git = segment.len > 4 && ends_with(segment, ".git", 4) &&
                   (any_case || memcmp(segment.at + segment.len - 4, ".git", 4) == 0);

    return (struct segment){segment.at, segment.len - (has_git ? 4 : 0)};
}

/* How a segment of a rule is compared with another. */
enum likeness {
    LIKE_EXACTLY,
    LIKE_REPOSITORY, /* with or without `.git` */
    LIKE_ANYHOW,     /* that, and in any letter case */
    LIKE_RULE,       /* it is another rule's, and must be covered both with `.git` and without */
};

static bool is_alike(struct segment rule, struct segment segment, enum likeness likeness)
{
    bool any_case = likeness == LIKE_ANYHOW, is_same = glob_matches(rule, segment, any_case);

    if (likeness == LIKE_EXACTLY || is_same != (likeness == LIKE_RULE))
        return is_same;
    return glob_matches(without_git(rule, any_case), without_git(segment, any_case), any_case);
}

static bool is_any_depth(struct segment segment)
{
    return segment.len == 2 && segment.at[0] == '*' && segment.at[1] == '*';
}

static bool segment_matches(struct segment rule, struct segment segment, enum likeness likeness)
{
    struct segment bare = without_parameters(segment);

    if (likeness == LIKE_ANYHOW) {
        struct segment wanted = trimmed(without_parameters(rule));

        return is_alike(rule, segment, likeness) || is_alike(wanted, trimmed(bare), likeness) ||
               is_alike(wanted, trimmed(without_query(bare)), likeness);
    }
    /* Or "secret;.js" would pass for "*.js". */
    return segment.len > 0 && !is_any_depth(segment) && is_alike(rule, segment, likeness) &&
           (bare.len == segment.len || is_alike(without_parameters(rule), bare, likeness));
}

static bool is_after_repository(const char *rest)
{
    return strcmp(rest, GIT_REFS) == 0 || strcmp(rest, GIT_FETCH) == 0 ||
           strcmp(rest, GIT_PUSH) == 0 || text_starts_with(rest, GIT_LFS) ||
           text_starts_with(rest, GIT_LFS_OF_GITLAB);
}

/* As with the stars of a segment, only the latest `**` is ever tried again. */
static bool segments_match(const char *rule, const char *path, enum path_reading reading,
                           enum likeness likeness)
{
    const char *after_stars = NULL, *swallowed = NULL;
    struct segment wanted, segment;

    while (next_segment(&rule, reading, &wanted)) {
        if (is_any_depth(wanted)) {
            after_stars = rule;
            swallowed = path;
            continue;
        }
        if (!next_segment(&path, reading, &segment))
            return false;
        bool is_exact = likeness == LIKE_REPOSITORY && !is_after_repository(path);

        if (segment_matches(wanted, segment, is_exact ? LIKE_EXACTLY : likeness))
            continue;
        if (!after_stars)
            return false;
        next_segment(&swallowed, reading, &segment);
        rule = after_stars;
        path = swallowed;
    }
    return true;
}

static bool is_alphanumeric(char c)
{
    return (unsigned)((c | 0x20) - 'a') < 26 || (unsigned)(c - '0') < 10;
}

/* Most rules differ early, in a letter or a digit, which no reading changes. */
static bool differs_plainly(const char *rule, const char *path)
{
    for (; *rule == *path && (is_alphanumeric(*rule) || *rule == '/'); path++)
        rule++;
    return is_alphanumeric(*rule) && is_alphanumeric(*path) && (*rule | 0x20) != (*path | 0x20);
}

bool path_matches(const char *rule, const char *path, enum path_reading reading, enum path_use use)
{
    static const enum likeness by_use[] = {[PATH_ALLOWS] = LIKE_EXACTLY,
                                           [PATH_DENIES] = LIKE_ANYHOW,
                                           [PATH_ALLOWS_GIT] = LIKE_REPOSITORY};

    return !differs_plainly(rule, path) && segments_match(rule, path, reading, by_use[use]);
}

/* A star of `below` is taken for a character, which only a star of `above` matches. */
bool path_covers(const char *above, const char *below)
{
    return !differs_plainly(above, below) &&
           segments_match(above, below, READ_AS_SENT, LIKE_RULE) &&
           segments_match(above, below, READ_SCOPES_DECODED, LIKE_RULE) &&
           segments_match(above, below, READ_SLASHES_DECODED, LIKE_RULE);
}
