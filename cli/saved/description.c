#include "cli/saved/description.h"

#include "common/text.h"

#include <string.h>
#include <sys/stat.h>

static const char *const port_names[] = {"port", "kdc_port", "policy_port"};

static bool is_file_name(enum mount_text which)
{
    return which == TEXT_PROFILE || which == TEXT_PASSFILE || which == TEXT_IDENTITY;
}

static bool gives_key(enum mount_text which)
{
    return which != TEXT_PROFILE && which != TEXT_VOLUME_ID && which != TEXT_HEAD;
}

static uint16_t *port_of(struct share *share, size_t which)
{
    return (uint16_t *[]){&share->nfs.port, &share->kdc_port, &share->policy_port}[which];
}

static json_t *json_of_file(const char *path)
{
    AUTO_FREE char *real = realpath(path, NULL);
    struct stat status;

    return real && stat(real, &status) == 0 && S_ISREG(status.st_mode) ? json_string(real) : NULL;
}

json_t *description_of(const struct mount_options *options)
{
    json_t *description = json_pack("{ss}", "address", options->share->text);

    for (size_t i = 0; i < COUNT_OF(port_names); i++)
        if (*port_of(options->share, i))
            json_object_set_new(description, port_names[i],
                                json_integer(*port_of(options->share, i)));
    for (enum mount_text which = 0; which < MOUNT_TEXT_OPTIONS; which++) {
        const char *text = *mount_options_text((struct mount_options *)options, which);

        /* One of systemd's credentials is there only within its unit. The ledger keeps a head. */
        if (text && which != TEXT_CREDENTIAL && which != TEXT_HEAD)
            json_object_set_new(description, mount_text_names[which],
                                is_file_name(which) ? json_of_file(text) : json_string(text));
    }
    return description;
}

int description_give_daemon(struct mount_options *options)
{
    AUTO(json_decref) json_t *description = description_of(options);
    AUTO_FREE char *text = json_dumps(description, JSON_COMPACT);

    options->daemon.description = options->description;
    return text_format(options->description, sizeof options->description, "%s", text ?: "{}");
}

static int apply_text(const json_t *value, const char *folder, enum mount_text which,
                      struct mount_options *options)
{
    const char *text = json_string_value(value);

    if (!value || json_is_null(value) || *mount_options_text(options, which))
        return 0;
    if (!text || !*text)
        return -EBADMSG;
    const bool is_relative = is_file_name(which) && *text != '/';

    *mount_options_text(options, which) = options->texts[which];
    return text_format(options->texts[which], PATH_MAX, "%s%s%s", is_relative ? folder : "",
                       is_relative ? "/" : "", text);
}

int description_apply(const json_t *description, const char *folder, struct mount_options *options)
{
    const char *address = json_string_value(json_object_get(description, "address"));
    const bool has_key = credential_is_given(options->source);

    if (!address || !share_is_address(address))
        return -EBADMSG;
    TRY(text_format(options->address, sizeof options->address, "%s", address));
    options->share->text = options->address;
    for (size_t i = 0; i < COUNT_OF(port_names); i++) {
        const json_t *port = json_object_get(description, port_names[i]);

        if (port && (json_integer_value(port) < 1 || json_integer_value(port) > UINT16_MAX))
            return -EBADMSG;
        if (!*port_of(options->share, i))
            *port_of(options->share, i) = json_integer_value(port);
    }
    for (enum mount_text which = 0; which < MOUNT_TEXT_OPTIONS; which++)
        if (!has_key || !gives_key(which))
            TRY(apply_text(json_object_get(description, mount_text_names[which]), folder, which,
                           options));
    return 0;
}

void description_drop_secrets(json_t *description)
{
    for (enum mount_text which = 0; which < MOUNT_TEXT_OPTIONS; which++)
        if (which != TEXT_VOLUME_ID)
            json_object_del(description, mount_text_names[which]);
    json_object_del(description, "kdc_port"); /* which needs a profile */
}
