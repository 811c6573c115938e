#include "broker/authority.h"

#include <inttypes.h>
#include <openssl/x509v3.h>

#include "base/json.h"

#define DAY_S 86400L
#define AUTHORITY_DAYS 7300
#define LEAF_DAYS 30
#define LEAVES_KEPT 32
#define COMMON_NAME_MAX 64

static X509 *issuer;
static EVP_PKEY *issuer_key, *leaf_key;
static SSL_CTX *context;

static struct leaf {
    struct target target;
    X509 *certificate;
    uint64_t made_s;
} leaves[LEAVES_KEPT];

static void check(long result)
{
    if (result <= 0)
        must(NULL);
}

static void add_extension(X509 *certificate, X509 *signer, int kind, const char *value)
{
    X509V3_CTX parties = {0};

    X509V3_set_ctx(&parties, signer, certificate, NULL, NULL, 0);
    X509_EXTENSION *extension = must(X509V3_EXT_nconf_nid(NULL, &parties, kind, value));

    check(X509_add_ext(certificate, extension, -1));
    X509_EXTENSION_free(extension);
}

/* With no `signer`, it is its own. Strict verifiers want both key identifiers. */
static X509 *start_certificate(const char *name, EVP_PKEY *key, X509 *signer, long days)
{
    X509 *certificate = must(X509_new());
    X509_NAME *subject = must(X509_NAME_new());

    check(X509_set_version(certificate, X509_VERSION_3));
    check(ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), random_u64() >> 1 | 1));
    must(X509_gmtime_adj(X509_getm_notBefore(certificate), -DAY_S));
    must(X509_gmtime_adj(X509_getm_notAfter(certificate), days * DAY_S));
    check(X509_NAME_add_entry_by_NID(subject, NID_commonName, MBSTRING_ASC, (const uint8_t *)name,
                                     (int)strnlen(name, COMMON_NAME_MAX), -1, 0));
    check(X509_set_subject_name(certificate, subject));
    check(X509_set_issuer_name(certificate, signer ? X509_get_subject_name(signer) : subject));
    X509_NAME_free(subject);
    check(X509_set_pubkey(certificate, key));
    add_extension(certificate, signer ?: certificate, NID_subject_key_identifier, "hash");
    add_extension(certificate, signer ?: certificate, NID_authority_key_identifier, "keyid:always");
    return certificate;
}

static void set_written(json_object *to, const char *key, BIO *memory)
{
    char *text = NULL;

    check(BIO_write(memory, "", 1));
    BIO_get_mem_data(memory, &text);
    json_set_text(to, key, text);
    BIO_reset(memory);
}

int authority_print_new(void)
{
    AUTO_FREE char *name = xasprintf("Postern sandbox %016" PRIx64, random_u64());
    AUTO_JSON json_object *result = json_new();
    EVP_PKEY *key = must(EVP_EC_gen("P-256"));
    X509 *certificate = start_certificate(name, key, NULL, AUTHORITY_DAYS);
    BIO *memory = must(BIO_new(BIO_s_mem()));

    add_extension(certificate, certificate, NID_basic_constraints, "critical,CA:TRUE,pathlen:0");
    add_extension(certificate, certificate, NID_key_usage, "critical,keyCertSign,cRLSign");
    check(X509_sign(certificate, key, EVP_sha256()));
    check(PEM_write_bio_X509(memory, certificate));
    set_written(result, "ca", memory);
    check(PEM_write_bio_PrivateKey(memory, key, NULL, NULL, 0, NULL, NULL));
    set_written(result, "ca_key", memory);
    BIO_free(memory);
    X509_free(certificate);
    EVP_PKEY_free(key);
    return puts(json_line(result)) < 0 ? STATUS_FAILED : STATUS_OK;
}

static int choose_protocol(SSL *tls UNUSED, const uint8_t **chosen, uint8_t *len,
                           const uint8_t *offered, unsigned offered_len, void *arg UNUSED)
{
    static const uint8_t ours[] = "\x02h2\x08http/1.1";

    return SSL_select_next_proto((uint8_t **)chosen, len, ours, sizeof(ours) - 1, offered,
                                 offered_len) == OPENSSL_NPN_NEGOTIATED
               ? SSL_TLSEXT_ERR_OK
               : SSL_TLSEXT_ERR_NOACK;
}

bool authority_load(const char *certificate, const char *key)
{
    if (context)
        return true;
    BIO *memory = must(BIO_new(BIO_s_mem()));

    BIO_puts(memory, certificate);
    issuer = PEM_read_bio_X509(memory, NULL, NULL, NULL);
    BIO_puts(memory, key);
    issuer_key = PEM_read_bio_PrivateKey(memory, NULL, NULL, NULL);
    BIO_free(memory);
    leaf_key = must(EVP_EC_gen("P-256"));
    context = must(SSL_CTX_new(TLS_server_method()));
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    /* A resumed or renegotiated session could be for another name than the one that was judged. */
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION |
                                     SSL_OP_CIPHER_SERVER_PREFERENCE);
    SSL_CTX_set_ciphersuites(context, TLS_SUITES);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
    return issuer && issuer_key;
}

/* `target` has passed target_parse(), so its name holds no comma. */
static X509 *make_leaf(const struct target *target)
{
    char address[ADDR_TEXT_SIZE];
    const char *host = target->name[0] ? target->name : addr_format(&target->addr, address);
    AUTO_FREE char *alternative = xasprintf("%s:%s", target->name[0] ? "DNS" : "IP", host);
    X509 *certificate = start_certificate(host, leaf_key, issuer, LEAF_DAYS);

    add_extension(certificate, issuer, NID_basic_constraints, "critical,CA:FALSE");
    add_extension(certificate, issuer, NID_key_usage, "critical,digitalSignature");
    add_extension(certificate, issuer, NID_ext_key_usage, "serverAuth");
    add_extension(certificate, issuer, NID_subject_alt_name, alternative);
    check(X509_sign(certificate, issuer_key, EVP_sha256()));
    return certificate;
}

static X509 *leaf_for(const struct target *target)
{
    static size_t next;

    for (const struct leaf *leaf = leaves; leaf < leaves + LEAVES_KEPT; leaf++)
        if (leaf->certificate && target_is(&leaf->target, target) &&
            broker.now_s < leaf->made_s + DAY_S)
            return leaf->certificate;
    struct leaf *leaf = &leaves[next++ % LEAVES_KEPT];

    X509_free(leaf->certificate);
    *leaf = (struct leaf){*target, make_leaf(target), broker.now_s};
    return leaf->certificate;
}

SSL *authority_accept(const struct target *target)
{
    SSL *tls = must(SSL_new(context));

    check(SSL_use_cert_and_key(tls, leaf_for(target), leaf_key, NULL, true));
    SSL_set_accept_state(tls);
    return tls;
}
