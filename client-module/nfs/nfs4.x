/*
 * The parts of NFSv4.2 (RFC 8881, 7862, 8276) that this client uses, with every length capped.
 *
 * A COMPOUND is put together one operation at a time, so there is no union of all operations. A
 * result type describes what follows a status of NFS4_OK. A union of which we send one arm only
 * is written as a struct.
 */

const NFS4_PROGRAM = 100003;
const NFS4_VERSION = 4;
const NFS4_MINOR_VERSION = 2;

const NFS4_NAME_MAX = 255;
const NFS4_TARGET_MAX = 4095;
const NFS4_OPAQUE_MAX = 1024;
const NFS4_BITMAP_WORDS_MAX = 8;
const NFS4_XATTR_MAX = 65536;
const NFS4_ATTRIBUTES_MAX = 4096;

enum nfs4_opcode {
    OP_ACCESS = 3, OP_CLOSE = 4, OP_COMMIT = 5, OP_CREATE = 6, OP_GETATTR = 9, OP_GETFH = 10,
    OP_LINK = 11, OP_LOCK = 12, OP_LOCKT = 13, OP_LOCKU = 14, OP_LOOKUP = 15, OP_OPEN = 18,
    OP_PUTFH = 22, OP_PUTROOTFH = 24, OP_READ = 25, OP_READDIR = 26, OP_READLINK = 27,
    OP_REMOVE = 28, OP_RENAME = 29, OP_RESTOREFH = 31, OP_SAVEFH = 32, OP_SETATTR = 34,
    OP_VERIFY = 37, OP_WRITE = 38,
    OP_EXCHANGE_ID = 42, OP_CREATE_SESSION = 43, OP_DESTROY_SESSION = 44,
    OP_FREE_STATEID = 45, OP_SEQUENCE = 53, OP_DESTROY_CLIENTID = 57, OP_RECLAIM_COMPLETE = 58,
    OP_ALLOCATE = 59, OP_DEALLOCATE = 62, OP_SEEK = 69, OP_GETXATTR = 72, OP_SETXATTR = 73,
    OP_ILLEGAL = 10044
};

enum nfs4_status {
    NFS4_OK = 0, NFS4ERR_PERM = 1, NFS4ERR_NOENT = 2, NFS4ERR_NXIO = 6, NFS4ERR_ACCESS = 13,
    NFS4ERR_EXIST = 17, NFS4ERR_XDEV = 18, NFS4ERR_NOTDIR = 20, NFS4ERR_ISDIR = 21,
    NFS4ERR_INVAL = 22, NFS4ERR_FBIG = 27, NFS4ERR_NOSPC = 28, NFS4ERR_ROFS = 30,
    NFS4ERR_MLINK = 31, NFS4ERR_NAMETOOLONG = 63, NFS4ERR_NOTEMPTY = 66, NFS4ERR_DQUOT = 69,
    NFS4ERR_STALE = 70, NFS4ERR_BADHANDLE = 10001, NFS4ERR_BAD_COOKIE = 10003, NFS4ERR_NOTSUPP = 10004,
    NFS4ERR_TOOSMALL = 10005,
    NFS4ERR_BADTYPE = 10007, NFS4ERR_DELAY = 10008, NFS4ERR_DENIED = 10010,
    NFS4ERR_EXPIRED = 10011, NFS4ERR_LOCKED = 10012, NFS4ERR_GRACE = 10013,
    NFS4ERR_FHEXPIRED = 10014, NFS4ERR_SHARE_DENIED = 10015, NFS4ERR_WRONGSEC = 10016,
    NFS4ERR_MINOR_VERS_MISMATCH = 10021, NFS4ERR_STALE_CLIENTID = 10022,
    NFS4ERR_STALE_STATEID = 10023, NFS4ERR_BAD_STATEID = 10025,
    NFS4ERR_NOT_SAME = 10027, NFS4ERR_SYMLINK = 10029,
    NFS4ERR_ATTRNOTSUPP = 10032, NFS4ERR_NO_GRACE = 10033,
    NFS4ERR_OPENMODE = 10038, NFS4ERR_BADOWNER = 10039,
    NFS4ERR_BADCHAR = 10040, NFS4ERR_BADNAME = 10041, NFS4ERR_BAD_RANGE = 10042,
    NFS4ERR_OP_ILLEGAL = 10044, NFS4ERR_DEADLOCK = 10045, NFS4ERR_FILE_OPEN = 10046,
    NFS4ERR_ADMIN_REVOKED = 10047, NFS4ERR_BADSESSION = 10052, NFS4ERR_BADSLOT = 10053,
    NFS4ERR_COMPLETE_ALREADY = 10054, NFS4ERR_SEQ_MISORDERED = 10063,
    NFS4ERR_REQ_TOO_BIG = 10065, NFS4ERR_RETRY_UNCACHED_REP = 10068,
    NFS4ERR_TOO_MANY_OPS = 10070, NFS4ERR_SEQ_FALSE_RETRY = 10076,
    NFS4ERR_BAD_HIGH_SLOT = 10077, NFS4ERR_DEADSESSION = 10078, NFS4ERR_NOXATTR = 10095,
    NFS4ERR_XATTR2BIG = 10096
};

typedef string nfs4_name<NFS4_NAME_MAX>;
typedef string nfs4_target<NFS4_TARGET_MAX>;
typedef opaque nfs4_handle<128>;
typedef opaque nfs4_blob<NFS4_OPAQUE_MAX>;
typedef opaque nfs4_verifier[8];
typedef opaque nfs4_sessionid[16];
typedef unsigned nfs4_bitmap<NFS4_BITMAP_WORDS_MAX>;

struct nfs4_stateid { unsigned seqid; opaque other[12]; };
struct nfs4_time { hyper seconds; unsigned nanoseconds; };
struct nfs4_change { bool atomic; unsigned hyper before; unsigned hyper after; };
struct nfs4_device { unsigned major_number; unsigned minor_number; };

/* Our open-owners and lock-owners are all numbers, so the opaque name has a length of 8. */
struct nfs4_owner { unsigned hyper clientid; unsigned length; unsigned hyper number; };

/* The tag is always empty, and a server must echo it. */
struct nfs4_call_head { unsigned tag_length; unsigned minor_version; unsigned count; };
struct nfs4_reply_head { unsigned status; unsigned tag_length; unsigned count; };
struct nfs4_result_head { unsigned opcode; unsigned status; };

/* Attributes */

enum nfs4_attribute {
    FATTR4_TYPE = 1, FATTR4_CHANGE = 3, FATTR4_SIZE = 4, FATTR4_LEASE_TIME = 10,
    FATTR4_FILEHANDLE = 19, FATTR4_FILEID = 20, FATTR4_FILES_AVAIL = 21, FATTR4_FILES_FREE = 22,
    FATTR4_FILES_TOTAL = 23, FATTR4_MAXFILESIZE = 27, FATTR4_MAXWRITE = 31, FATTR4_MODE = 33,
    FATTR4_NUMLINKS = 35, FATTR4_OWNER = 36, FATTR4_OWNER_GROUP = 37, FATTR4_RAWDEV = 41,
    FATTR4_SPACE_AVAIL = 42, FATTR4_SPACE_FREE = 43, FATTR4_SPACE_TOTAL = 44,
    FATTR4_SPACE_USED = 45, FATTR4_TIME_ACCESS = 47, FATTR4_TIME_ACCESS_SET = 48,
    FATTR4_TIME_METADATA = 52, FATTR4_TIME_MODIFY = 53, FATTR4_TIME_MODIFY_SET = 54
};

enum nfs4_type {
    NF4REG = 1, NF4DIR = 2, NF4BLK = 3, NF4CHR = 4, NF4LNK = 5, NF4SOCK = 6, NF4FIFO = 7
};

union nfs4_set_time switch (bool by_client) {
case TRUE: nfs4_time time;
case FALSE: void;
};

struct nfs4_attributes { nfs4_bitmap mask; opaque values<NFS4_ATTRIBUTES_MAX>; };
struct nfs4_setattr_args { nfs4_stateid stateid; nfs4_attributes attributes; };

/* Sessions */

const EXCHGID4_FLAG_USE_NON_PNFS = 0x10000;
const EXCHGID4_FLAG_CONFIRMED_R = 0x80000000;
const SEQ4_STATUS_ANY_STATE_REVOKED = 0x38; /* all expired, some expired, by an administrator */

struct nfs4_exchange_id_args {
    nfs4_verifier verifier;
    nfs4_name owner;
    unsigned flags;
    unsigned protection; /* 0 is SP4_NONE */
    unsigned implementation_count;
};

struct nfs4_implementation { nfs4_blob domain; nfs4_blob name; nfs4_time date; };

union nfs4_no_protection switch (unsigned how) { case 0: void; };

struct nfs4_exchange_id_result {
    unsigned hyper clientid;
    unsigned sequenceid;
    unsigned flags;
    nfs4_no_protection protection;
    unsigned hyper server_minor_id;
    nfs4_blob server_major_id;
    nfs4_blob server_scope;
    nfs4_implementation implementation<1>;
};

struct nfs4_channel {
    unsigned header_padding;
    unsigned request_bytes;
    unsigned reply_bytes;
    unsigned cached_reply_bytes;
    unsigned operations;
    unsigned slots;
    unsigned rdma_depth<1>;
};

struct nfs4_create_session_args {
    unsigned hyper clientid;
    unsigned sequenceid;
    unsigned flags;
    nfs4_channel fore;
    nfs4_channel back;
    unsigned callback_program;
    unsigned callback_flavour_count;
    unsigned callback_flavour; /* 0 is AUTH_NONE */
};

struct nfs4_create_session_result {
    nfs4_sessionid sessionid;
    unsigned sequenceid;
    unsigned flags;
    nfs4_channel fore;
    nfs4_channel back;
};

struct nfs4_sequence_args {
    nfs4_sessionid sessionid;
    unsigned sequenceid;
    unsigned slot;
    unsigned highest_slot;
    bool cache_this;
};

struct nfs4_sequence_result {
    nfs4_sessionid sessionid;
    unsigned sequenceid;
    unsigned slot;
    unsigned highest_slot;
    unsigned target_highest_slot;
    unsigned flags;
};

/* Names */

const ACCESS4_READ = 1;
const ACCESS4_LOOKUP = 2;
const ACCESS4_MODIFY = 4;
const ACCESS4_EXECUTE = 32;

struct nfs4_access_result { unsigned supported; unsigned granted; };

union nfs4_new_object switch (nfs4_type type) {
case NF4LNK: nfs4_target target;
case NF4BLK:
case NF4CHR: nfs4_device device;
default: void;
};

struct nfs4_create_args { nfs4_new_object object; nfs4_name name; nfs4_attributes attributes; };
struct nfs4_rename_args { nfs4_name from; nfs4_name to; };

struct nfs4_readdir_args {
    unsigned hyper cookie;
    nfs4_verifier verifier;
    unsigned name_bytes;
    unsigned reply_bytes;
    nfs4_bitmap wanted;
};

struct nfs4_setxattr_args { unsigned option; nfs4_name key; opaque value<NFS4_XATTR_MAX>; };

/* Data. READ takes an extent, and so does COMMIT, but with no stateid. */

struct nfs4_extent { unsigned hyper offset; unsigned count; };
struct nfs4_read_args { nfs4_stateid stateid; nfs4_extent extent; };

/* The transport puts the bytes after their length. */
struct nfs4_write_args {
    nfs4_stateid stateid;
    unsigned hyper offset;
    unsigned stability; /* 0 is UNSTABLE4 */
    unsigned length;
};

struct nfs4_write_result { unsigned count; unsigned stability; nfs4_verifier verifier; };
struct nfs4_space_args { nfs4_stateid stateid; unsigned hyper offset; unsigned hyper length; };
struct nfs4_seek_args { nfs4_stateid stateid; unsigned hyper offset; bool hole; };
struct nfs4_seek_result { bool eof; unsigned hyper offset; };

/* Opens and locks. Sessions leave every seqid argument unused. */

const OPEN4_SHARE_ACCESS_READ = 1;
const OPEN4_SHARE_ACCESS_WRITE = 2;
const OPEN4_SHARE_ACCESS_WANT_NO_DELEG = 0x400;
const GUARDED4 = 1;

enum nfs4_claim_kind { CLAIM_NULL = 0, CLAIM_PREVIOUS = 1, CLAIM_FH = 4 };
enum nfs4_lock_type { READ_LT = 1, WRITE_LT = 2, READW_LT = 3, WRITEW_LT = 4 };

struct nfs4_creation { unsigned mode; nfs4_attributes attributes; };

union nfs4_claim switch (nfs4_claim_kind kind) {
case CLAIM_NULL: nfs4_name name;
case CLAIM_PREVIOUS: unsigned delegation;
case CLAIM_FH: void;
};

struct nfs4_open_args {
    unsigned seqid;
    unsigned access;
    unsigned deny;
    nfs4_owner owner;
    nfs4_creation *creation;
    nfs4_claim claim;
};

/* With no back channel, a server can give only its reason for not delegating. */
union nfs4_refusal switch (unsigned reason) {
case 1:
case 2: bool will_signal;
default: void;
};

union nfs4_no_delegation switch (unsigned kind) {
case 0: void;
case 3: nfs4_refusal refusal;
};

struct nfs4_open_result {
    nfs4_stateid stateid;
    nfs4_change change;
    unsigned flags;
    nfs4_bitmap attributes_set;
    nfs4_no_delegation delegation;
};

struct nfs4_close_args { unsigned seqid; nfs4_stateid stateid; };
struct nfs4_range { unsigned hyper offset; unsigned hyper length; };

struct nfs4_new_locker {
    unsigned open_seqid;
    nfs4_stateid open_stateid;
    unsigned lock_seqid;
    nfs4_owner owner;
};

struct nfs4_known_locker { nfs4_stateid stateid; unsigned seqid; };

union nfs4_locker switch (bool is_new) {
case TRUE: nfs4_new_locker fresh;
case FALSE: nfs4_known_locker known;
};

struct nfs4_lock_args { nfs4_lock_type type; bool reclaim; nfs4_range range; nfs4_locker locker; };
struct nfs4_lockt_args { nfs4_lock_type type; nfs4_range range; nfs4_owner owner; };

struct nfs4_locku_args {
    nfs4_lock_type type;
    unsigned seqid;
    nfs4_stateid stateid;
    nfs4_range range;
};

/* The other owner follows, and is of no use to us. */
struct nfs4_denial { nfs4_range range; nfs4_lock_type type; };
