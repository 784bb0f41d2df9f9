/*
 * The run's CA and the certificates that it signs. Its key exists only in this process. Its name
 * constraints (RFC 5280, section 4.2.1.10) list the inspected hosts, so a client that trusts it
 * trusts it for no other.
 *
 * A client cannot read its trust files before the CA exists. The first use of an EVP function or of
 * OpenSSL's own generator sets up its providers, which takes as long as a whole launch. So
 * certificates are signed with the older EC_KEY functions, and random bytes come straight from
 * getrandom(2).
 */
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>
#include <pthread.h>
#include <string.h>
#include <sys/random.h>

#include "netbridge/tls/openssl/internal.h"

enum { DAY = 24 * 60 * 60, DAYS_VALID = 397, MAX_LEAVES = 256, MAX_ROOTS_SIZE = 64 << 20 };
enum { MAX_SIGNATURE = 72 };

static const unsigned char http_1_1[] = "\x08http/1.1";

struct leaf {
    struct host host;
    X509 *certificate;
};

struct root {
    unsigned char *der;
    long length;
    bool is_parsed;
};

struct authority {
    EC_KEY *key;
    X509 *certificate;
    const struct settings *settings;

    pthread_mutex_t lock; /* of what follows, which is made at the first use */
    SSL_CTX *for_clients, *for_servers;
    EVP_PKEY *leaf_key;
    struct leaf leaves[MAX_LEAVES]; /* by the hash of the name */
    ARRAY(struct root) roots;
};

struct extension {
    int nid;
    const char *value; /* as in x509v3_config(5) */
};

const char *tls_failure(const SSL *tls)
{
    long verdict = tls ? SSL_get_verify_result(tls) : X509_V_OK;
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    if (verdict != X509_V_OK)
        return X509_verify_cert_error_string(verdict);
    return reason ? reason : "the connection ended or timed out";
}

static int random_bytes(unsigned char *bytes, int length)
{
    return getrandom(bytes, (size_t)length, 0) == length;
}

static int is_seeded(void)
{
    return 1;
}

static EC_KEY *new_key(void)
{
    EC_KEY *key = EC_KEY_new_by_curve_name(NID_X9_62_prime256v1);
    if (key && EC_KEY_generate_key(key))
        return key;
    EC_KEY_free(key);
    return NULL;
}

static bool set_public_key(X509 *certificate, const EC_KEY *key)
{
    unsigned char *point = NULL;
    size_t length = EC_KEY_key2buf(key, POINT_CONVERSION_UNCOMPRESSED, &point, NULL);
    if (length && X509_PUBKEY_set0_param(X509_get_X509_PUBKEY(certificate),
                                         OBJ_nid2obj(NID_X9_62_id_ecPublicKey), V_ASN1_OBJECT,
                                         OBJ_nid2obj(NID_X9_62_prime256v1), point, (int)length))
        return true;
    OPENSSL_free(point);
    return false;
}

static bool name_algorithm(const X509_ALGOR *field)
{
    return X509_ALGOR_set0((X509_ALGOR *)field, OBJ_nid2obj(NID_ecdsa_with_SHA256), V_ASN1_UNDEF,
                           NULL);
}

/* This does what X509_sign does (RFC 5280, section 4.1.1). */
static bool sign(X509 *certificate, EC_KEY *key)
{
    const ASN1_BIT_STRING *field;
    const X509_ALGOR *algorithm;
    X509_get0_signature(&field, &algorithm, certificate);
    ASN1_BIT_STRING *bits = (ASN1_BIT_STRING *)field;
    bits->flags = ASN1_STRING_FLAG_BITS_LEFT; /* Final zero bits are not to be trimmed. */
    unsigned char *content = NULL, digest[SHA256_DIGEST_LENGTH], signature[MAX_SIGNATURE];
    unsigned size = sizeof signature;
    int length;
    BIGNUM *inverse = NULL, *r = NULL;
    SHA256_CTX hash;
    bool is_signed = name_algorithm(algorithm) &&
                     name_algorithm(X509_get0_tbs_sigalg(certificate)) &&
                     (length = i2d_re_X509_tbs(certificate, &content)) > 0 && SHA256_Init(&hash) &&
                     SHA256_Update(&hash, content, (size_t)length) && SHA256_Final(digest, &hash) &&
                     ECDSA_sign_setup(key, NULL, &inverse, &r) &&
                     ECDSA_sign_ex(0, digest, sizeof digest, signature, &size, inverse, r, key) &&
                     ASN1_STRING_set(bits, signature, (int)size);
    OPENSSL_free(content);
    BN_clear_free(inverse);
    BN_clear_free(r);
    return is_signed;
}

static bool add_to_subject(X509 *certificate, int nid, const char *value)
{
    return X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), nid, MBSTRING_ASC,
                                      (const unsigned char *)value, -1, -1, 0);
}

/* A leaf has no common name, which clients would check against the name constraints too. */
static bool describe(X509 *certificate, const EC_KEY *key, X509 *issuer)
{
    uint64_t serial;
    return X509_set_version(certificate, X509_VERSION_3) &&
           RAND_bytes((unsigned char *)&serial, sizeof serial) == 1 &&
           ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial | 1) &&
           X509_gmtime_adj(X509_getm_notBefore(certificate), -DAY) &&
           X509_gmtime_adj(X509_getm_notAfter(certificate), (long)DAYS_VALID * DAY) &&
           add_to_subject(certificate, NID_organizationName, "nsbox") &&
           (issuer != certificate ||
            add_to_subject(certificate, NID_commonName, "nsbox CA for one run")) &&
           X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) &&
           set_public_key(certificate, key);
}

static bool add_extensions(X509 *certificate, X509 *issuer, const struct extension *extensions)
{
    X509V3_CTX context;
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    for (; extensions->value; extensions++) {
        X509_EXTENSION *made =
            X509V3_EXT_nconf_nid(NULL, &context, extensions->nid, extensions->value);
        bool is_added = made && X509_add_ext(certificate, made, -1);
        X509_EXTENSION_free(made);
        if (!is_added)
            return false;
    }
    return true;
}

/* Before the authority has a certificate, this makes that one. */
static X509 *issue(const struct authority *authority, const EC_KEY *key,
                   const struct extension *extensions)
{
    X509 *certificate = X509_new();
    X509 *issuer = authority->certificate ? authority->certificate : certificate;
    if (certificate && key && describe(certificate, key, issuer) &&
        add_extensions(certificate, issuer, extensions) && sign(certificate, authority->key))
        return certificate;
    X509_free(certificate);
    return NULL;
}

/* A kind of name that the list leaves out would be unconstrained, so each gets an entry. */
static const char *name_constraints(struct text *text, const host_patterns *names)
{
    bool has_address = false;
    text_add(text, "critical,permitted;DNS:nsbox.invalid");
    FOR_EACH (name, names) {
        const struct host *host = &name->host;
        if (name->kind == PATTERN_ANY)
            return NULL;
        if (!host->is_address)
            text_printf(text, ",permitted;DNS:%s", host->name);
        else if (address_is_ipv4(&host->address))
            text_printf(text, ",permitted;IP:%s/255.255.255.255", host->name);
        else
            text_printf(text, ",permitted;IP:%s/ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff",
                        host->name);
        has_address |= host->is_address;
    }
    if (!has_address)
        text_add(text, ",excluded;IP:0.0.0.0/0.0.0.0,excluded;IP:::/::");
    return text->bytes;
}

static bool add_pem(struct text *pem, X509 *certificate)
{
    BIO *memory = BIO_new(BIO_s_mem());
    char *bytes = NULL;
    long length =
        memory && PEM_write_bio_X509(memory, certificate) ? BIO_get_mem_data(memory, &bytes) : 0;
    text_add_bytes(pem, bytes, (size_t)length);
    BIO_free(memory);
    return length > 0;
}

struct authority *authority_create(const struct settings *settings, struct text *pem,
                                   struct error *error)
{
    static const RAND_METHOD kernel = {
        .bytes = random_bytes, .pseudorand = random_bytes, .status = is_seeded};
    struct authority *authority = allocate(sizeof *authority);
    struct text constraints = {0}, identifier = {0};
    uint64_t number = 0;
    bool is_made = OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL) &&
                   RAND_set_rand_method(&kernel) &&
                   random_bytes((unsigned char *)&number, sizeof number) &&
                   pthread_mutex_init(&authority->lock, NULL) == 0;
    text_printf(&identifier, "%016llx", (unsigned long long)number);
    const struct extension extensions[] = {
        {NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
        {NID_key_usage, "critical,keyCertSign"},
        {NID_subject_key_identifier, identifier.bytes},
        {NID_name_constraints, name_constraints(&constraints, &settings->names)},
        {0},
    };
    authority->settings = settings;
    authority->key = is_made ? new_key() : NULL;
    authority->certificate = issue(authority, authority->key, extensions);
    text_free(&constraints);
    text_free(&identifier);
    if (authority->certificate && add_pem(pem, authority->certificate))
        return authority;
    fail(error, "cannot make the CA: %s", tls_failure(NULL));
    free(authority);
    return NULL;
}

/* Python 3.13 and other strict clients reject a leaf that does not identify its issuer's key. */
static X509 *leaf_for(struct authority *authority, const struct host *host)
{
    struct leaf *leaf = &authority->leaves[hash_string(0, host->name) % MAX_LEAVES];
    if (leaf->certificate && strcmp(leaf->host.name, host->name) == 0)
        return leaf->certificate;
    struct text name = {0};
    text_printf(&name, "%s:%s", host->is_address ? "IP" : "DNS", host->name);
    const struct extension extensions[] = {
        {NID_basic_constraints, "critical,CA:FALSE"},
        {NID_key_usage, "critical,digitalSignature"},
        {NID_ext_key_usage, "serverAuth"},
        {NID_authority_key_identifier, "keyid:always"},
        {NID_subject_alt_name, name.bytes},
        {0},
    };
    X509_free(leaf->certificate);
    X509 *issued = issue(authority, EVP_PKEY_get0_EC_KEY(authority->leaf_key), extensions);
    /* Only parsing, as X509_dup does, gives a certificate the key object that libssl looks for. */
    *leaf = (struct leaf){*host, issued ? X509_dup(issued) : NULL};
    X509_free(issued);
    text_free(&name);
    return leaf->certificate;
}

static int choose_protocol(SSL *tls, const unsigned char **chosen, unsigned char *length,
                           const unsigned char *offered, unsigned offered_length, void *argument)
{
    (void)tls, (void)argument;
    int result = SSL_select_next_proto((unsigned char **)chosen, length, http_1_1,
                                       sizeof http_1_1 - 1, offered, offered_length);
    return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

/* Many peers close without a close_notify. HTTP's own framing shows whether a message is whole. */
static SSL_CTX *new_context(const SSL_METHOD *method, uint64_t options)
{
    SSL_CTX *context = SSL_CTX_new(method);
    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION) ||
        !SSL_CTX_set_num_tickets(context, 0) ||
        !SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:"
                                           "TLS_CHACHA20_POLY1305_SHA256")) {
        SSL_CTX_free(context);
        return NULL;
    }
    SSL_CTX_set_options(context, options | SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_RENEGOTIATION |
                                     SSL_OP_NO_TICKET);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
    return context;
}

SSL *tls_for_client(struct authority *authority, const struct host *host)
{
    pthread_mutex_lock(&authority->lock);
    if (!authority->for_clients) {
        authority->for_clients = new_context(TLS_server_method(), SSL_OP_CIPHER_SERVER_PREFERENCE);
        authority->leaf_key = EVP_EC_gen("P-256");
    }
    X509 *leaf = authority->leaf_key ? leaf_for(authority, host) : NULL;
    SSL *tls = leaf && authority->for_clients ? SSL_new(authority->for_clients) : NULL;
    bool is_ready = tls && SSL_use_cert_and_key(tls, leaf, authority->leaf_key, NULL, 1) == 1;
    pthread_mutex_unlock(&authority->lock);
    if (!is_ready) {
        SSL_free(tls);
        return NULL;
    }
    SSL_set_accept_state(tls);
    return tls;
}

/* Here and below, a root that cannot be read is left out, which only makes fewer servers pass. */
static void read_roots(struct authority *authority)
{
    struct text pem = {0};
    text_add(&pem, authority->settings->callers_roots);
    (void)read_all(authority->settings->system_bundle, &pem, MAX_ROOTS_SIZE);
    BIO *memory = BIO_new_mem_buf(pem.bytes, (int)pem.length);
    while (memory && !BIO_eof(memory)) {
        struct root root = {0};
        if (PEM_bytes_read_bio(&root.der, &root.length, NULL, PEM_STRING_X509, memory, NULL, ""))
            ARRAY_PUSH(&authority->roots, root);
    }
    BIO_free(memory);
    text_free(&pem);
}

/* Moves the roots that contain these bytes into the trust store. Returns whether there are any. */
static bool parse_roots(struct authority *authority, X509_STORE *store, const void *name,
                        size_t length)
{
    bool is_found = false;
    FOR_EACH (root, &authority->roots) {
        if (!memmem(root->der, (size_t)root->length, name, length))
            continue;
        is_found = true;
        const unsigned char *der = root->der;
        X509 *certificate = root->is_parsed ? NULL : d2i_X509(NULL, &der, root->length);
        if (certificate)
            (void)X509_STORE_add_cert(store, certificate);
        X509_free(certificate);
        root->is_parsed = true;
    }
    return is_found;
}

/*
 * Parsing all of a system's roots takes 20 ms, so only those are parsed that mention an issuer in
 * the server's chain. If none does, a name may be encoded in another way, and all are.
 */
static int verify_chain(X509_STORE_CTX *verification, void *argument)
{
    struct authority *authority = argument;
    X509_STORE *store = X509_STORE_CTX_get0_store(verification);
    STACK_OF(X509) *chain = X509_STORE_CTX_get0_untrusted(verification);
    bool is_found = false;
    pthread_mutex_lock(&authority->lock);
    for (int i = 0; i < sk_X509_num(chain); i++) {
        const unsigned char *name;
        size_t length;
        if (X509_NAME_get0_der(X509_get_issuer_name(sk_X509_value(chain, i)), &name, &length))
            is_found |= parse_roots(authority, store, name, length);
    }
    if (!is_found)
        parse_roots(authority, store, "", 0);
    pthread_mutex_unlock(&authority->lock);
    ERR_clear_error();
    return X509_verify_cert(verification) == 1;
}

/* As in curl, any certificate in the trust store can end a chain, not only a self-signed one. */
static bool expect_name(SSL *tls, const struct host *host)
{
    X509_VERIFY_PARAM *checks = SSL_get0_param(tls);
    SSL_set_verify(tls, SSL_VERIFY_PEER, NULL);
    X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (!X509_VERIFY_PARAM_set_flags(checks, X509_V_FLAG_PARTIAL_CHAIN))
        return false;
    if (host->is_address)
        return X509_VERIFY_PARAM_set1_ip_asc(checks, host->name) == 1;
    return X509_VERIFY_PARAM_set1_host(checks, host->name, 0) == 1 &&
           SSL_set_tlsext_host_name(tls, host->name) == 1;
}

SSL *tls_for_server(struct authority *authority, const struct host *host)
{
    pthread_mutex_lock(&authority->lock);
    if (!authority->for_servers && (authority->for_servers = new_context(TLS_client_method(), 0))) {
        SSL_CTX_set_cert_verify_callback(authority->for_servers, verify_chain, authority);
        read_roots(authority);
    }
    SSL *tls = authority->for_servers ? SSL_new(authority->for_servers) : NULL;
    pthread_mutex_unlock(&authority->lock);
    if (!tls || !expect_name(tls, host) ||
        SSL_set_alpn_protos(tls, http_1_1, sizeof http_1_1 - 1)) {
        SSL_free(tls);
        return NULL;
    }
    SSL_set_connect_state(tls);
    return tls;
}
