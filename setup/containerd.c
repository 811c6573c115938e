/*
 * Before containerd 2, an import replaces a whole section, so Postern cannot have a file of its
 * own. Lines are added instead, each with a mark by which --undo finds it. containerd says what the
 * result means, and only one that means the right thing is written.
 */
#include <regex.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/program.h"
#include "setup/plan.h"
#include "setup/toml.h"

#define CONFIG "/etc/containerd/config.toml"
#define CRI_HEADING "\\[ *plugins\\.[^]]*cri"
#define MARK " # postern setup"
#define SET_ASIDE "# postern setup set aside: "
#define DEFAULT_LINE "default_runtime_name = \"postern\"" MARK "\n"
#define ANNOTATIONS "postern/*"
#define RUNTIME_TYPE "runtime_type = \"io.containerd.runc.v2\"" MARK "\n"

/* config.toml, or a file that it imports. */
struct target {
    const char *path;
    const char *version; /* the line that an import needs to be read alone; else "" */
};

/* The line of `text` that matches, or NULL. */
static const char *find_line(const char *text, const char *pattern)
{
    AUTO_FREE char *whole = xasprintf("^[ \t]*(%s)", pattern);
    regex_t compiled;
    regmatch_t match;

    if (regcomp(&compiled, whole, REG_EXTENDED | REG_NEWLINE))
        abort();
    const char *found = regexec(&compiled, text, 1, &match, 0) == 0 ? text + match.rm_so : NULL;

    regfree(&compiled);
    return found;
}

static const char *after_line(const char *line)
{
    return line + strcspn(line, "\n") + (strchr(line, '\n') != NULL);
}

/* The file as it was before any setup. */
static int strip(const char *path, const char *text, char **bare, struct error *error)
{
    bool is_in_ours = false;

    text_append(bare, "");
    for (; *text; text = after_line(text)) {
        AUTO_FREE char *line = must(strndup(text, (size_t)(after_line(text) - text)));
        bool is_ours = strstr(line, MARK) && !text_starts_with(line, SET_ASIDE);

        if (find_line(line, "\\["))
            is_in_ours = is_ours;
        if (is_in_ours && !is_ours && find_line(line, "[^ \t\r#]"))
            return fail(error, -EEXIST, "%s has lines of yours in a table that Postern added",
                        path);
        if (!is_ours)
            text_append(bare, line + (text_starts_with(line, SET_ASIDE) ? strlen(SET_ASIDE) : 0));
    }
    return 0;
}

/*
 * The whole configuration that containerd makes of a text, or NULL if it takes none. Imports are
 * found from the file's own directory, so the trial stands there for a moment if it can.
 */
static char *meaning_of(const struct target *target, const char *text)
{
    AUTO_FREE char *program = program_find("containerd");
    AUTO_FREE char *whole =
        xasprintf("%s%s", find_line(text, "version *=") ? "" : target->version, text);
    AUTO_FREE char *beside = xasprintf("%.*s.postern-XXXXXX",
                                       (int)(basename(target->path) - target->path), target->path);
    AUTO_FD int trial = find_line(text, "imports *=") ? mkstemp(beside) : -1;
    AUTO_FD int file = trial < 0 ? memfd_create("config.toml", 0) : -1;
    AUTO_FREE char *in_memory = xasprintf("/proc/self/fd/%d", file);
    char *dump = NULL;

    if (program && file_write_fd(trial < 0 ? file : trial, whole, strlen(whole)) == 0)
        (void)program_output((char *[]){program, "--log-level=error", "--config",
                                        trial < 0 ? in_memory : beside, "config", "dump", NULL},
                             SETUP_FILE_MAX, &dump);
    if (trial >= 0)
        unlink(beside);
    return dump;
}

static const char *table_of(const char *text)
{
    if (find_line(text, "version *= *[3-9]"))
        return "plugins.\"io.containerd.cri.v1.runtime\".containerd";
    if (find_line(text, "version *= *2") || !find_line(text, "[^ \t\r#]"))
        return "plugins.\"io.containerd.grpc.v1.cri\".containerd";
    return "plugins.cri.containerd";
}

static char *runtime_lines(const char *table, const char *runtime, bool uses_systemd)
{
    return xasprintf("[%1$s.runtimes.postern]" MARK "\n" RUNTIME_TYPE
                     "pod_annotations = [\"" ANNOTATIONS "\"]" MARK "\n"
                     "[%1$s.runtimes.postern.options]" MARK "\nBinaryName = \"%2$s\"" MARK
                     "\nSystemdCgroup = %3$s" MARK "\n",
                     table, runtime, uses_systemd ? "true" : "false");
}

/* `text` ends with a line break. */
static char *with_default(const char *text, const char *table)
{
    const char *line = find_line(text, "default_runtime_name *=");
    const char *header = find_line(text, "\\[ *plugins\\..*cri.*\\.containerd *]");

    if (line)
        return xasprintf("%.*s" DEFAULT_LINE SET_ASIDE "%s", (int)(line - text), text, line);
    if (header)
        return xasprintf("%.*s" DEFAULT_LINE "%s", (int)(after_line(header) - text), text,
                         after_line(header));
    return xasprintf("%s[%s]" MARK "\n" DEFAULT_LINE, text, table);
}

static bool has_runtime(const char *meaning, const char *name)
{
    AUTO_FREE char *header = xasprintf(".runtimes.%s]", name);

    return meaning && strstr(meaning, header);
}

static bool is_right(const char *meaning, const struct wish *wish, bool is_default)
{
    return has_runtime(meaning, "postern") && strstr(meaning, wish->runtime) &&
           strstr(meaning, ANNOTATIONS) &&
           (!is_default || find_line(meaning, "default_runtime_name = .postern."));
}

static int add_runtime(const struct target *target, const char *bare, const struct wish *wish,
                       bool is_default, struct plan *plan, struct error *error)
{
    const char *table = table_of(*target->version ? target->version : bare);
    AUTO_FREE char *start =
        xasprintf("%s%s%s", bare, !*bare || text_ends_with(bare, "\n") ? "" : "\n",
                  find_line(bare, "[^ \t\r#]") ? "" : "version = 2" MARK "\n");
    AUTO_FREE char *before = meaning_of(target, start);
    AUTO_FREE char *text = is_default ? with_default(start, table) : xstrdup(start);
    AUTO_FREE char *lines =
        runtime_lines(table, wish->runtime, find_line(before ?: bare, "SystemdCgroup *= *true"));

    free(plan->paste);
    plan->paste = is_default ? xasprintf("[%s]\n" DEFAULT_LINE "%s", table, lines) : xstrdup(lines);
    if (!before)
        return fail(error, -EBADMSG, "containerd is not installed, or cannot read %s",
                    target->path);
    if (!has_runtime(before, "postern"))
        text_append(&text, lines);
    AUTO_FREE char *after = meaning_of(target, text);

    /* Before version 2, naming one runtime drops the built-in one. */
    if (has_runtime(before, "runc") && after && !has_runtime(after, "runc")) {
        AUTO_FREE char *runc = xasprintf("[%s.runtimes.runc]" MARK "\n" RUNTIME_TYPE, table);

        text_append(&text, runc);
        free(after);
        after = meaning_of(target, text);
    }
    if (!is_right(after, wish, is_default))
        return fail(error, -ENOTSUP,
                    "containerd would not take the runtime from %s, or has another under that name",
                    target->path);
    return plan_set(plan, target->path, text, 0644, error);
}

static int plan_file(const struct target *target, const struct wish *wish, struct plan *plan,
                     struct error *error)
{
    const char *path = target->path;
    AUTO_FREE char *text = NULL;
    AUTO_FREE char *bare = NULL;
    int err = plan_read(path, &text, error) ?: strip(path, text ?: "", &bare, error);

    if (!err && wish->undo && has_runtime(bare, "postern"))
        err = fail(error, -EEXIST, "`postern setup` did not add the runtime to %s", path);
    if (err) {
        free(plan->paste);
        plan->paste = runtime_lines(table_of(text ?: ""), wish->runtime, false);
        return err;
    }
    if (wish->undo && (!text || strcmp(text, bare) == 0))
        return 0;
    if (wish_removes_runtime(wish))
        return plan_set(plan, path, bare, 0644, error);
    bool is_default = text && find_line(text, "default_runtime_name = .postern." MARK);

    return add_runtime(target, bare, wish, wish_wants_default(wish, is_default), plan, error);
}

/* The CRI plugin's part of a whole configuration, which ends at the next plugin's heading. */
static char *cri_part(const char *meaning)
{
    const char *start = meaning ? find_line(meaning, CRI_HEADING) : NULL;
    const char *end = start ? strstr(start, "\n  [plugins.") : NULL;

    return start ? must(strndup(start, end ? (size_t)(end - start) : strlen(start))) : xstrdup("");
}

/* Whether this import's section for the CRI plugin is the one that holds. */
static bool has_last_word(const struct target *import, const char *meaning)
{
    AUTO_FREE char *text = NULL;

    if (plan_read(import->path, &text, &(struct error){""}) || !text ||
        !find_line(text, CRI_HEADING))
        return false;
    AUTO_FREE char *alone = meaning_of(import, text);
    AUTO_FREE char *ours = cri_part(alone);
    AUTO_FREE char *whole = cri_part(meaning);

    return strcmp(ours, whole) == 0;
}

int plan_containerd(const struct wish *wish, struct plan *plan, struct error *error)
{
    const struct target config = {CONFIG, ""};
    AUTO_FREE char *text = NULL;

    plan->reload = "`systemctl restart containerd`";
    /* Older ones expand a relative glob in their working directory, which for a service is this. */
    if (chdir("/") < 0)
        abort();
    int err = plan_file(&config, wish, plan, error);

    if (err != (wish->undo ? 0 : -ENOTSUP) || plan_read(CONFIG, &text, error) || !text)
        return err;
    AUTO_FREE char *meaning = meaning_of(&config, text);
    const char *imports = find_line(meaning ?: "", "imports *="),
               *line = find_line(text, "version *=");
    AUTO_FREE char *list = imports ? must(strndup(imports, strcspn(imports, "\n"))) : NULL;
    AUTO_FREE char *version =
        line ? xasprintf("%.*s\n", (int)strcspn(line, "\n"), line) : xstrdup("");

    for (const char *rest = list; wish->undo ? !err : err == -ENOTSUP;) {
        AUTO_FREE char *path = toml_next_string(&rest);
        const struct target import = {path, version};

        if (!path)
            break;
        if (strcmp(path, CONFIG) != 0 && (wish->undo || has_last_word(&import, meaning)))
            err = plan_file(&import, wish, plan, error);
    }
    return err;
}
