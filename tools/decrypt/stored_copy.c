#include "tools/decrypt/stored_copy.h"

#include "common/text.h"

/* A directory keeps its header, because the stored names go with that one. */
static void catch_up(const struct copy *copy, struct stored *stored)
{
    const struct version *version = stored->view.version;
    const struct logged_object *logged = stored->logged;
    const struct expected same = {version->object_id, .stored_as = STORED_AS_FILE};
    AUTO(version_release) struct version *later = NULL;

    if (!logged)
        return;
    stored->source.writes = logged->writes;
    if (!stored->source.node.is_directory && logged->generation > version->generation &&
        version_accept(copy->env.keyring, logged->header, same, &later) == 0)
        view_set_version(&stored->view, later);
}

int stored_open(const struct copy *copy, struct copy_node parent, const char *name,
                struct stored *out)
{
    struct span header;

    TRY(copy_source_open(copy->tree, parent, name, &out->source));
    TRY(out->source.source.ops->read(&out->source.source, &header, NULL, 0));
    const struct expected expected = {
        .stored_as = out->source.node.is_directory ? STORED_AS_DIRECTORY : STORED_AS_FILE};

    out->view.env = &copy->env;
    const int result = version_accept(copy->env.keyring, header, expected, &out->view.version);

    TRY(result == VERDICT_MISPLACED ? -EMEDIUMTYPE : result);
    /* Where a snapshot has saved the header, the log's writes may well be later than that. */
    if (!out->source.is_header_saved)
        out->logged = logged_find(&copy->log, out->view.version->object_id);
    if (copy->use_log)
        catch_up(copy, out);
    return 0;
}

void stored_close(struct stored *stored)
{
    copy_source_close(&stored->source);
    view_close(&stored->view);
    stored->extensions = span_of(NULL, 0);
    stored->logged = NULL;
}

int stored_load_extensions(struct stored *stored)
{
    return scan_extensions(&stored->source.source, &stored->view, &stored->extensions);
}

bool is_stored_name(const char *name)
{
    uint8_t hash[NAME_HASH_BYTES];

    return text_unhex(name, hash, sizeof hash) == 0;
}

bool is_own_failure(int result)
{
    return result == -ENOMEM || result == -EMFILE || result == -ENFILE;
}

bool is_damage(int result)
{
    return result == VERDICT_DAMAGED || result == -ENOENT || result == -ENODATA ||
           result == -EMEDIUMTYPE || result == VERDICT_NEWER_FORMAT ||
           result == VERDICT_LATER_EPOCH || result == CATALOG_DAMAGED;
}
