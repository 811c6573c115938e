#include "policies/forms.h"

#include <ctype.h>
#include <strings.h>

#include "policies/entry.h"

#define WORD_SIZE 64
#define HOW_TO_DENY "a denial is written !HOST, and all that is not listed is denied anyway"
#define ONE_A_LINE "write the entries alone, one to a line"

/* Lists of words, each between spaces. */
static const char denying_words[] =
    " deny denied blocked blocklist blacklist denylist disallow disallowed forbid forbidden ";
/* These could be a container's name too, so they count only directly before a host. */
static const char excluding_words[] =
    " block drop reject refuse exclude excluding except without but not no never ";
static const char heading_words[] =
    " allow allowed allowlist whitelist permit permitted hosts hostname hostnames domain domains "
    "egress ";
static const char allowing_words[] = " allow allowed allowlist whitelist permit permitted ";
static const char prose_words[] =
    " the for and or of to these this only my our all any list accept "
    "policy rules host port ports ";
static const char protocol_words[] = " tcp udp icmp http https ssh tls ";
static const char clash_words[] = " domain-suffix domain-keyword ip-cidr ip-cidr6 host-suffix ";
static const char dnsmasq_keys[] = " server address local ipset nftset rebind-domain-ok ";
/* Where a hosts file sends the names that it blocks. */
static const char void_addresses[] = " 0.0.0.0 :: ::0 255.255.255.255 ";

struct word {
    char text[WORD_SIZE]; /* cut short, which makes it none of the words above */
    bool follows_comma;
};

/* All that matters of one line. */
struct line {
    struct token whole;
    struct word first, second, last, lead;
    size_t count, bare_count;
    size_t dotted_count; /* of the words after the first */
    struct token latest;
    bool has_comma, has_denial, is_fence;
    bool has_protocol, has_stray_protocol; /* as a word of its own: after a port, or elsewhere */
    const char *refusal;                   /* what one of its words, or two in a row, showed */
};

/* How many lines so far began so. */
struct seen {
    size_t lines, stars, loopbacks;
};

static bool is_among(const char *text, size_t len, const char *words)
{
    if (len == 0 || len >= WORD_SIZE)
        return false;
    for (; words[1]; words = strchr(words + 1, ' '))
        if (strncasecmp(words + 1, text, len) == 0 && words[1 + len] == ' ')
            return true;
    return false;
}

static bool is_one_of(const struct word *word, const char *words)
{
    return is_among(word->text, strlen(word->text), words);
}

static size_t bare_len(const char *text)
{
    size_t len = 0;

    while (isalnum((unsigned char)text[len]) || text[len] == '-' || text[len] == '_')
        len++;
    return len;
}

/* One label, with no port or flag. */
static bool is_bare(const struct word *word)
{
    return isalpha((unsigned char)word->text[0]) && !word->text[bare_len(word->text)];
}

static bool is_allowing(const struct word *word)
{
    return word->text[0] && word->text[0] != '!' &&
           (!strchr(word->text, '=') || strstr(word->text, "+upload="));
}

static void take_pair(struct line *line, const struct word *before, const struct word *word)
{
    if (word->follows_comma)
        return;
    if (is_bare(before) && is_one_of(before, excluding_words) && is_allowing(word) &&
        !is_bare(word))
        line->refusal = "this reads as a denial in words, but would allow the host; " HOW_TO_DENY
                        ", or put a comma after a host of that name";
    else if (is_bare(word) && !is_bare(before) && is_one_of(word, protocol_words))
        line->has_stray_protocol = true;
}

static void take_word(struct line *line, const struct token *token)
{
    struct word word = {.follows_comma = token->follows_comma && line->count > 0};

    if (line->count > 0 && token_takes_protocol(&line->latest, token)) {
        line->has_protocol = true;
        return;
    }
    line->latest = *token;
    memcpy(word.text, token->text, token->len < WORD_SIZE ? token->len : WORD_SIZE - 1);
    if (line->count > 0)
        take_pair(line, &line->lead, &word);
    if (!is_one_of(&word, " for of to ")) /* as in "except for" */
        line->lead = word;
    if (is_bare(&word) && is_one_of(&word, denying_words))
        line->refusal = "this reads as a denial in words, but would allow each host; " HOW_TO_DENY;
    if (line->count < 2)
        *(line->count == 0 ? &line->first : &line->second) = word;
    line->last = word;
    line->dotted_count += line->count > 0 && strchr(word.text, '.');
    line->count++;
    line->bare_count += is_bare(&word);
    line->has_comma |= word.follows_comma;
    line->has_denial |= word.text[0] == '!';
}

/* Reads the line that `token` starts, and leaves the next line's first word there. */
static bool read_line(struct tokens *tokens, struct token *token, struct line *line)
{
    const char *start = token->line_start + strspn(token->line_start, " \t");
    const char *end = memchr(start, tokens->newline, (size_t)(tokens->end - start)) ?: tokens->end;
    bool has_more = true;

    end -= end > start && end[-1] == '\r';
    *line =
        (struct line){.whole = {.text = start, .len = (size_t)(end - start), .line = token->line},

                      .is_fence = token_labels_fence(tokens, token)};
    for (; has_more && token->line == line->whole.line; has_more = tokens_next_word(tokens, token))
        take_word(line, token);
    return has_more;
}

/* ---- Other formats. Each of these returns a cause, or NULL ---- */

static const char *brackets(const struct line *line)
{
    const char *first = line->first.text;
    size_t len = bare_len(first + 1);

    if (first[0] == '{' || (first[0] == '[' && strchr("\"'{]", first[1])))
        return "this is JSON, which Postern does not read; " ONE_A_LINE;
    if (first[0] == '[' && len > 0 && strcmp(first + 1 + len, "]") == 0)
        return "this is a section of TOML or INI, which Postern does not read; " ONE_A_LINE;
    if (first[0] == '[' && !strchr(first, ':'))
        return "this is a list in brackets, as YAML or JSON has them; " ONE_A_LINE;
    return NULL;
}

static const char *assignment(const struct line *line)
{
    const char *key = line->first.text + (text_starts_with(line->first.text, "--") ? 2 : 0);
    size_t len = bare_len(key);
    bool is_setting = is_among(key, len, " mode bare-names upload ");

    if (is_among(key, len, dnsmasq_keys) && key[len] == '=')
        return "this is a line of dnsmasq's configuration; write example.com for one name, or "
               ".example.com with all below it";
    if ((key[len] == '=' && !is_setting && isupper((unsigned char)key[0])) ||
        (strcmp(key, "export") == 0 && strchr(line->second.text, '=')))
        return "this sets a shell's variable; write its value alone";
    if (len > 0 && !is_setting &&
        ((!key[len] && line->second.text[0] == '=') ||
         (key[len] == '=' && strchr("[\"'", key[len + 1]))))
        return "this is a key of TOML, which Postern does not read; " ONE_A_LINE;
    return NULL;
}

static const char *yaml_key(const struct line *line)
{
    const struct word *key = line->bare_count + 1 == line->count ? &line->last : &line->first;
    size_t len = bare_len(key->text);

    if (strcmp(key->text + len, ":") != 0)
        len = bare_len((key = &line->first)->text);
    if (len > 0 && isalpha((unsigned char)key->text[0]) && strcmp(key->text + len, ":") == 0)
        return "this is a YAML key, or a heading; a plain YAML list is read, so keep only the "
               "entries, and start a heading with #";
    return NULL;
}

/* Whether the second word is a name, with no comma before it, as in a hosts file. */
static bool is_hosts_line(const struct line *line)
{
    struct addr ignored;

    return !line->has_comma && is_allowing(&line->second) && !strpbrk(line->second.text, ":*@/+") &&
           addr_parse(line->second.text, &ignored);
}

static bool is_loopback_line(const struct line *line)
{
    struct addr addr;

    return addr_parse(line->first.text, &addr) == 0 && addr_is_loopback(&addr) &&
           is_hosts_line(line);
}

static const char *blocklist(const struct line *line, const struct seen *seen)
{
    if ((is_one_of(&line->first, void_addresses) && is_hosts_line(line)) ||
        (is_loopback_line(line) && (seen->loopbacks > 0 || line->dotted_count > 0)))
        return "this is a blocklist in the form of a hosts file, and would allow what it "
               "blocks; " HOW_TO_DENY ", or put a comma between two entries";
    if (text_starts_with(line->first.text, "||") || text_starts_with(line->first.text, "@@||"))
        return "this is a blocklist in the form of Adblock; " HOW_TO_DENY;
    if (line->count > 1 && line->second.follows_comma &&
        (is_one_of(&line->first, clash_words) ||
         (line->count == 3 && is_one_of(&line->last, " reject direct proxy ") &&
          is_one_of(&line->first, " domain host "))))
        return "this is a rule for Clash or Surge, and each word would be allowed; list the hosts "
               "to "
               "allow alone: " HOW_TO_DENY;
    if (line->count > 1 && !line->has_comma &&
        (is_one_of(&line->first, " http_access ") ||
         (is_one_of(&line->first, " acl ") && line->count > 2 && is_bare(&line->second))))
        return "this is a line of Squid's configuration, and each word would be allowed; list "
               "the hosts to allow alone: " HOW_TO_DENY;
    return NULL;
}

static bool starts_with_star(const struct line *line)
{
    return strcmp(line->first.text, "*") == 0 && line->count > 1 && !line->second.follows_comma;
}

/* Beside `*` an allow entry adds nothing, unless a denial needs it or it opens
 * a metadata address. */
static const char *bullet(const struct line *line, const struct seen *seen)
{
    struct entry entry;
    struct error ignored;
    bool adds_something =
        line->has_denial || !is_allowing(&line->second) ||
        (starts_with_star(line) &&
         entry_parse(line->second.text, strlen(line->second.text), &entry, &ignored) == 0 &&
         addr_is_metadata(&entry.rule.addr));

    if (starts_with_star(line) && (!adds_something || seen->stars > 0))
        return "'*' would allow every host, but looks like a Markdown bullet here; remove it, or "
               "put a comma after it if every host is meant";
    size_t digits = strspn(line->first.text, "0123456789");

    if (line->count > 1 && (is_one_of(&line->first, " + \u2022 ") ||
                            (digits > 0 && is_among(line->first.text + digits,
                                                    strlen(line->first.text + digits), " . ) "))))
        return "this is an item of a Markdown list; " ONE_A_LINE;
    return NULL;
}

static const char *foreign(const struct line *line, const struct seen *seen)
{
    const char *cause = brackets(line) ?: assignment(line) ?: yaml_key(line);

    if (!cause && text_ends_with(line->last.text, "\\"))
        cause = "a shell continues a line with this backslash; a policy needs none, so remove it";
    return cause ?: blocklist(line, seen) ?: line->refusal ?: bullet(line, seen);
}

/* ---- Words that are no hosts ---- */

static bool is_capitalised(const struct word *word)
{
    return is_bare(word) && isupper((unsigned char)word->text[0]);
}

static bool has_stray_word(const struct line *line, const struct seen *seen, bool has_more)
{
    const struct word *words[] = {&line->first, &line->second, &line->last};

    for (size_t i = 0; i < COUNT(words); i++)
        if (is_bare(words[i]) &&
            (is_one_of(words[i], heading_words) ||
             (!line->has_comma && line->count > 1 &&
              (is_one_of(words[i], prose_words) || is_one_of(words[i], excluding_words) ||
               is_capitalised(words[i])))))
            return true;
    /* A first line of nothing but words, above others. */
    return seen->lines == 0 && has_more && !line->has_comma && line->bare_count == line->count &&
           (line->count > 2 || is_capitalised(&line->first));
}

/* Each would be allowed as a host, which a search domain can make a real one. */
static const char *stray_words(const struct line *line, const struct seen *seen, bool has_more)
{
    if (line->count > 1 && is_bare(&line->last) && is_one_of(&line->last, excluding_words))
        return "the last word would be read as one more host, and deny nothing; " HOW_TO_DENY;
    if (line->has_stray_protocol)
        return "the protocol would be read as one more host, and narrow nothing; write "
               "HOST:PORT/tcp or HOST:PORT/udp, or put a comma before a host of that name";
    if (has_stray_word(line, seen, has_more))
        return "each word would be allowed as a host of that name; start a title or a remark with "
               "#, or write a host of that name as NAME:*";
    return NULL;
}

static const char *remark(const struct line *line)
{
    if (line->is_fence)
        return "this opens a Markdown code block, and is left out; remove it";
    return line->has_protocol ? "this is read as HOST:PORT/PROTOCOL; write it so" : NULL;
}

/* A text's format is the better cause, so all lines are looked at for that first. */
enum pass {
    PASS_FORMATS,
    PASS_WORDS,
    PASS_REMARKS
};

/* Tells of every remark; or of the first line that is refused, and then returns false. */
static bool each_line(const char *text, size_t len, enum pass pass, form_listener *tell,
                      void *context)
{
    struct seen seen = {0};
    struct tokens tokens;
    struct token token;
    struct line line;

    tokens_start(&tokens, text, len);
    for (bool has_more = tokens_next_word(&tokens, &token); has_more; seen.lines++) {
        has_more = read_line(&tokens, &token, &line);
        const char *cause = NULL;

        if (pass == PASS_FORMATS)
            cause = foreign(&line, &seen);
        else if (pass == PASS_REMARKS)
            cause = remark(&line);
        else if (!line.is_fence)
            cause = stray_words(&line, &seen, has_more);
        if (cause)
            tell(&line.whole, cause, context);
        if (cause && pass != PASS_REMARKS)
            return false;
        seen.stars += starts_with_star(&line);
        seen.loopbacks += is_loopback_line(&line);
    }
    return true;
}

/* ---- Comments ---- */

/* Such as "## Blocked hosts", which Markdown shows as a heading. */
static bool is_heading(const char *comment, const char *words)
{
    const char *word = comment + strspn(comment, " \t");
    size_t len = bare_len(word);
    const char *rest = word + len + strspn(word + len, " \t");

    rest += bare_len(rest);
    return is_among(word, len, words) && strchr("\r\n", rest[strspn(rest, " \t:")]);
}

/* An editor may show these as the end of a line, and so as the end of a comment. */
static bool hides_denial(const struct token *line)
{
    static const char *const ends[] = {"\r", "\u2028", "\u2029", "\xc2\x85"};
    const char *end = line->text + line->len;

    for (const char *at = memchr(line->text, '#', line->len); at && at < end; at++)
        for (size_t i = 0; i < COUNT(ends); i++)
            if (text_starts_with(at, ends[i]) && memchr(at, '!', (size_t)(end - at)))
                return true;
    return false;
}

/*
 * A heading that denies holds until a blank line or a comment follows one of its entries. It may
 * have none, so a heading that allows ends it too.
 */
static bool check_comments(const char *text, size_t len, form_listener *refuse, void *context)
{
    char newline = memchr(text, '\n', len) ? '\n' : '\r';
    bool is_denying = false, follows_entry = false;
    struct token line = {.text = text, .line = 1};

    for (const char *end; line.text < text + len; line.text = end + 1, line.line++) {
        end = memchr(line.text, newline, (size_t)(text + len - line.text)) ?: text + len;
        line.len = (size_t)(end - line.text) - (end > line.text && end[-1] == '\r');
        const char *first = line.text + strspn(line.text, " \t-\"'");
        bool is_entry = first < line.text + line.len && *first != '#';

        if (hides_denial(&line)) {
            refuse(&line,
                   "the line ends are mixed, so this comment swallows a denial; save the file with "
                   "one kind",
                   context);
            return false;
        }
        if (is_entry && is_denying && *first != '!') {
            refuse(&line,
                   "this would be allowed, though the comment above it says otherwise; " HOW_TO_DENY
                   "; to allow it, reword that comment, or put the line '# Allowed' above this one",
                   context);
            return false;
        }
        const char *comment = *first == '#' ? first + strspn(first, "#") : "";

        if (!is_entry)
            is_denying = is_heading(comment, denying_words) || is_heading(comment, " block ") ||
                         (is_denying && !follows_entry && !is_heading(comment, allowing_words));
        follows_entry = is_entry;
    }
    return true;
}

bool forms_check(const char *text, size_t len, form_listener *refuse, form_listener *warn,
                 void *context)
{
    return each_line(text, len, PASS_FORMATS, refuse, context) &&
           check_comments(text, len, refuse, context) &&
           each_line(text, len, PASS_WORDS, refuse, context) &&
           each_line(text, len, PASS_REMARKS, warn, context);
}
