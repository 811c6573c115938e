/* OpenSSL takes a tenth of a second to parse a host's roots, so each is read only when needed. */
#include "broker/verify.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <sys/mman.h>

#include "protocol/certificates.h"

#define SEARCHES_KEPT 61

static int roots; /* a file */
static SSL_CTX *context;

/* A root holds its own name, byte for byte as its certificates name their issuer. */
static void add_if_named(const char *pem, size_t len, void *chain)
{
    STACK_OF(X509) *shown = X509_STORE_CTX_get0_untrusted(chain);
    BIO *memory = must(BIO_new_mem_buf(pem, (int)len));
    AUTO_FREE char *kind = NULL;
    AUTO_FREE char *headers = NULL;
    AUTO_FREE uint8_t *der = NULL;
    long der_len = 0;
    bool is_read = PEM_read_bio(memory, &kind, &headers, &der, &der_len), is_named = false;

    BIO_free(memory);
    for (int i = 0; is_read && !is_named && i < sk_X509_num(shown); i++) {
        const uint8_t *name = NULL;
        size_t name_len = 0;

        is_named =
            X509_NAME_get0_der(X509_get_issuer_name(sk_X509_value(shown, i)), &name, &name_len) &&
            name_len > 2 && memmem(der, (size_t)der_len, name, name_len);
    }
    X509 *root = is_named ? d2i_X509(NULL, &(const uint8_t *){der}, der_len) : NULL;

    if (root)
        X509_STORE_add_cert(X509_STORE_CTX_get0_store(chain), root);
    X509_free(root);
}

/* Whether the roots have been searched for these issuers. Forgetting only costs another search. */
static bool was_searched(STACK_OF(X509) * shown)
{
    static unsigned long searched[SEARCHES_KEPT];
    unsigned long sum = 1;

    for (int i = 0; i < sk_X509_num(shown); i++)
        sum = sum * 31 + X509_issuer_name_hash(sk_X509_value(shown, i));
    bool was = searched[sum % SEARCHES_KEPT] == sum;

    searched[sum % SEARCHES_KEPT] = sum;
    return was;
}

static int verify_chain(X509_STORE_CTX *chain, void *arg UNUSED)
{
    off_t size = was_searched(X509_STORE_CTX_get0_untrusted(chain)) ? 0 : lseek(roots, 0, SEEK_END);
    /* Unlike the heap's, this memory goes back whole. */
    char *text = size > 0 ? mmap(NULL, (size_t)size + 1, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                          : MAP_FAILED;

    if (text != MAP_FAILED) {
        if (lseek(roots, 0, SEEK_SET) == 0 && read(roots, text, (size_t)size) > 0)
            certificates_each(text, add_if_named, chain);
        munmap(text, (size_t)size + 1);
    }
    return X509_verify_cert(chain) > 0;
}

void verify_start(int file)
{
    roots = file;
    context = must(SSL_CTX_new(TLS_client_method()));
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_ciphersuites(context, TLS_SUITES);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_cert_verify_callback(context, verify_chain, NULL);
    /* broker-ca-file may hold a company's intermediate, without its root. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
}

SSL *verify_connect(const struct target *target, bool offers_http2)
{
    static const uint8_t protocols[] = "\x02h2\x08http/1.1";
    SSL *tls = must(SSL_new(context));
    X509_VERIFY_PARAM *wanted = SSL_get0_param(tls);
    unsigned unoffered = offers_http2 ? 0 : sizeof("h2");
    size_t skipped = addr_is_v4(&target->addr) ? 12 : 0;

    X509_VERIFY_PARAM_set_hostflags(wanted, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (SSL_set_alpn_protos(tls, protocols + unoffered, sizeof(protocols) - 1 - unoffered) != 0 ||
        !(target->name[0]
              ? X509_VERIFY_PARAM_set1_host(wanted, target->name, 0) &&
                    SSL_set_tlsext_host_name(tls, target->name)
              : X509_VERIFY_PARAM_set1_ip(wanted, target->addr.bytes + skipped, 16 - skipped)))
        must(NULL);
    SSL_set_connect_state(tls);
    return tls;
}

bool tls_chose_http2(const SSL *tls)
{
    const uint8_t *protocol = NULL;
    unsigned len = 0;

    SSL_get0_alpn_selected(tls, &protocol, &len);
    return len == 2 && memcmp(protocol, "h2", 2) == 0;
}
