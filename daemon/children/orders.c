#include "daemon/children/orders.h"

#include <sys/stat.h>

#include "base/file.h"
#include "base/program.h"
#include "daemon/children/renewal.h"
#include "daemon/settings.h"
#include "protocol/certificates.h"

#define AUTHORITY_BYTES_MAX 16384

/* Only these two keys, so that a compiler cannot give a broker secrets or an authority. */
static void put_policy(const struct ruleset *ruleset, json_object *orders)
{
    struct bytes section = compiled_section(ruleset->compiled, SECTION_ORDERS);
    AUTO_JSON json_object *compiled = json_parse(section.at, section.len);

    json_set_text(orders, "policy", json_get_text(compiled, "policy") ?: "");
    json_set(orders, "timed",
             json_object_get(json_get(compiled, "timed", json_type_array)) ?: json_new_array());
}

/* One that is gone, or is damaged, goes without its value. */
static json_object *describe_loan(const struct spec *spec, const struct loan *loan,
                                  struct texts *files)
{
    AUTO(secret_free) struct secret secret = {0};
    json_object *item = json_new();
    struct error error;
    int err = secret_read(loan->name, &secret, &error);
    bool is_lent = !err && secret_is_lent(&secret, loan, spec);
    AUTO_FREE char *value = is_lent ? renewal_value(&secret) : NULL;

    if (is_lent && secret.file)
        ARRAY_ADD(files, xstrdup(secret.file));
    if (err && err != -ENOENT)
        say("%s cannot use the secret %s: %s", spec->name, loan->name, error.text);
    json_set_text(item, "placeholder", loan->placeholder);
    json_set_text(item, "for", loan->hosts);
    /* If the sandbox has not been brought up to date with a narrower --for, it gets nothing. */
    json_set_text(item, "value", is_lent && strcmp(secret.hosts, loan->hosts) == 0 ? value : NULL);
    json_set_text(item, "header", is_lent ? secret.header : loan->header);
    json_set_text(item, "user", is_lent ? secret.user : NULL);
    return item;
}

int orders_write(const struct sandbox *sandbox, struct texts *files)
{
    const struct spec *spec = &sandbox->spec;
    AUTO_JSON json_object *orders = json_new();
    json_object *secrets = json_set(orders, "secrets", json_new_array());

    put_policy(sandbox->rules.ruleset, orders);
    json_set_int(orders, "epoch", (int64_t)spec->epoch); /* for a running one of 0.2.0 */
    json_set_int(orders, "events_per_second", postern.config.events_per_second);
    json_set_text(orders, "ca", spec->ca);
    json_set_text(orders, "ca_key", spec->ca_key);
    texts_free(files);
    ARRAY_EACH (loan, &spec->loans)
        json_push(secrets, describe_loan(spec, loan, files));
    const char *text = json_line(orders);

    return file_in_memory(text, strlen(text));
}

int orders_write_roots(void)
{
    AUTO(config_free) struct config now;
    AUTO_FREE char *text = NULL;
    size_t len = 0;
    FILE *all = must(open_memstream(&text, &len));
    const char *own = settings_read(&now, &(struct error){""}) ? postern.config.broker_ca_file
                                                               : now.broker_ca_file;

    certificates_copy_hosts(all);
    if (own && certificates_copy_file(own, all) == 0)
        say("broker-ca-file: %s cannot be read, or holds no certificate in PEM", own);
    return fclose(all) != 0 ? -ENOMEM : file_in_memory(text, len);
}

uint64_t orders_stamp(const struct texts *files)
{
    uint64_t stamp = 1;

    ARRAY_EACH (file, files) {
        struct stat status = {0};

        (void)stat(*file, &status);
        uint64_t facts[] = {status.st_ino, (uint64_t)status.st_size,
                            (uint64_t)status.st_ctim.tv_sec, (uint64_t)status.st_ctim.tv_nsec};

        for (size_t i = 0; i < COUNT(facts); i++)
            stamp = (stamp ^ facts[i]) * 0x9e3779b97f4a7c15 + (stamp >> 32);
    }
    return stamp;
}

/* By the broker's program, so that the daemon need not hold OpenSSL. */
int orders_make_authority(struct spec *spec, struct error *error)
{
    AUTO_FREE char *program = NULL;
    AUTO_FREE char *output = NULL;

    if (spec->ca && spec->ca_key)
        return 0;
    int err = file_find_program("postern-broker", &program)
                  ?: program_output((char *[]){program, "--authority", NULL}, AUTHORITY_BYTES_MAX,
                                    &output);
    AUTO_JSON json_object *made = err ? NULL : json_parse(output, strlen(output));

    spec_set(&spec->ca, json_get_text(made, "ca"));
    spec_set(&spec->ca_key, json_get_text(made, "ca_key"));
    return spec->ca && spec->ca_key
               ? 0
               : fail_errno(error, err ?: -EBADMSG,
                            "postern-broker cannot make a certificate authority");
}
