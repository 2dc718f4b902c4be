project(
  'rtnfs',
  'c',
  version: '0.1.0',
  meson_version: '>=1.0',
  default_options: [
    'c_std=gnu17',
    'buildtype=debugoptimized',
    'warning_level=2',
    'werror=true',
    'b_pie=true',
  ],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DHASH_NONFATAL_OOM=1',
  '-DRTNFS_VERSION="@0@"'.format(meson.project_version()),
  '-Wshadow',
  '-Wformat=2',
  '-Wmissing-prototypes',
  '-Wvla',
  '-fstack-protector-strong',
  language: 'c',
)

if get_option('fuzz')
  # The depth of the stack varies with its address, and so would the runs that follow it.
  add_project_arguments(
    '-fsanitize=fuzzer-no-link',
    '-fno-sanitize-coverage=stack-depth',
    '-fno-sanitize-recover=all',
    '-Dclock_gettime=fuzz_clock_gettime',
    language: 'c',
  )
endif

root_include = include_directories('.')
threads = dependency('threads')
crypto = dependency('libcrypto')
cmocka = dependency('cmocka')

subdir('common')
subdir('database')
subdir('format')
subdir('keymgmt')
subdir('object')
subdir('rpcsec_gss')
subdir('policy')
subdir('ganesha-fsal')
subdir('client-module')
subdir('exporter')
subdir('server')
subdir('tools')
# These two run rekey's code in a mount, so they come after it.
subdir('client-module/share')
subdir('client-module/daemon')
subdir('cli')
subdir('packaging')
subdir('tests')
subdir('fuzz')
