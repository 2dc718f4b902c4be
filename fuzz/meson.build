# Every build compiles the targets, so that they keep up with the code. fuzz/run also links them.
if ganesha_source == ''
  subdir_done()
endif

# `needs` are dependencies. `substitutes` are the functions that a target's SUBSTITUTEs stand in for.
fuzz_parts = {
  'driver': {'needs': [common], 'substitutes': ['random_fill', 'time']},
  'sweep': {'needs': [common]},
  'any_signature': {'needs': [keymgmt], 'substitutes': ['EVP_DigestVerify']},
  'clear_seals': {'needs': [keymgmt], 'substitutes': ['gcm_open', 'gcm_seal']},
  'forge': {'needs': [volume]},
  'hook': {'needs': [acceptor, ganesha], 'sources': files('../ganesha-fsal/hook/fd_table.c', '../ganesha-fsal/hook/service/streams.c')},
  'kerberos': {'needs': [rpcsec_gss], 'substitutes': ['CRYPTO_memcmp']},
  'keys': {'needs': [keymgmt]},
  'nfs_replies': {'needs': [nfs, nfs4]},
  'policy_rig': {
    'needs': [policy_service],
    'substitutes': ['accept4', 'fdatasync', 'fsync', 'poll', 'sqlite3_open_v2'],
  },
  'server': {
    'needs': [nfs4, volume],
    'substitutes': [
      'nfs_call_run',
      'nfs_call_send',
      'nfs_call_wait',
      'nfs_getfh',
      'nfs_getxattr',
      'nfs_lookup',
      'nfs_putfh',
      'nfs_read',
      'pthread_create',
      'pthread_join',
    ],
  },
}
fuzz_targets = {
  'catalog': {'needs': [catalog]},
  'compression': {'parts': ['clear_seals', 'keys'], 'needs': [object]},
  'delegation': {'parts': ['any_signature', 'keys'], 'needs': [keymgmt]},
  'invitation': {'parts': ['keys'], 'needs': [keymgmt], 'substitutes': ['digest_equal']},
  'ledger': {'parts': ['keys'], 'needs': [ledger], 'substitutes': ['keyring_authenticate']},
  'manifest': {'needs': [format]},
  'mirror': {'needs': [policy_bundle]},
  'nfs': {
    'parts': ['nfs_replies'],
    'needs': [nfs, nfs4],
    'substitutes': [
      'compound_request',
      'dispatch_detached',
      'nfs_call_run',
      'nfs_call_send',
      'nfs_call_wait',
      'rpc_call_send',
      'rpc_call_wait',
    ],
  },
  'object': {'parts': ['clear_seals', 'forge', 'keys'], 'needs': [volume]},
  'pins': {'parts': ['clear_seals', 'keys'], 'needs': [disk_cache]},
  'policy': {'parts': ['kerberos', 'policy_rig'], 'needs': [policy_service]},
  'profile': {'needs': [credential_source, profile], 'substitutes': ['file_replace']},
  'published': {
    'parts': ['any_signature', 'keys'],
    'needs': [published],
    'substitutes': ['digest_equal'],
  },
  'record': {'parts': ['any_signature', 'keys'], 'needs': [keymgmt]},
  'redo': {
    'needs': [log_format],
    'substitutes': ['XXH3_64bits', 'XXH3_64bits_digest', 'XXH3_64bits_withSeed'],
  },
  'rpc_client': {
    'parts': ['kerberos'],
    'needs': [rpcsec_gss],
    'substitutes': [
      'credentials_principal',
      'initiator_finish',
      'initiator_rejected',
      'initiator_start',
    ],
  },
  'rpc_server': {'parts': ['hook', 'kerberos'], 'needs': [acceptor]},
  'snapshot': {'needs': [format]},
  'spool': {'parts': ['clear_seals', 'keys'], 'needs': [spool], 'substitutes': ['digest_of']},
  'tree': {'parts': ['forge', 'keys', 'server'], 'needs': [volume]},
}

fuzz_units = {}
foreach name, unit : fuzz_parts + fuzz_targets
  wraps = []
  foreach function : unit.get('substitutes', [])
    wraps += '-Wl,--wrap=' + function
  endforeach
  fuzz_units += {
    name: declare_dependency(
      link_whole: static_library(
        'fuzz_' + name,
        name + '.c',
        unit.get('sources', []),
        dependencies: unit['needs'],
        implicit_include_directories: false,
      ),
      link_args: wraps,
      dependencies: unit['needs'],
    ),
  }
endforeach

foreach name, target : get_option('fuzz') ? fuzz_targets : {}
  units = []
  foreach unit : [name, 'driver', 'sweep'] + target.get('parts', [])
    units += fuzz_units[unit]
  endforeach
  # Where a kernel randomises widely, a movable program can land on clang 14's sanitizer heap.
  executable(name, dependencies: units, link_args: ['-fsanitize=fuzzer', '-no-pie'])
endforeach
