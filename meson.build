project('gpuvalet', 'c',
  version: '0.2.0',
  license: 'MIT',
  meson_version: '>= 0.63',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized', 'b_pie=true',
                    'sysconfdir=/etc', 'localstatedir=/var'])

cc = meson.get_compiler('c')
prefix = get_option('prefix')
libexecdir = prefix / get_option('libexecdir') / 'gpuvalet'

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DGPUVALET_VERSION="@0@"'.format(meson.project_version()),
  '-DGPUVALET_LIBEXECDIR="@0@"'.format(libexecdir),
  cc.get_supported_arguments('-fstack-protector-strong', '-fstack-clash-protection'),
  language: 'c')
add_project_link_arguments(cc.get_supported_link_arguments('-Wl,-z,relro', '-Wl,-z,now'), language: 'c')

# For the product's own sources; tests and generated code go without.
strict = cc.get_supported_arguments(
  '-Wshadow', '-Wformat=2', '-Wvla', '-Wundef', '-Wwrite-strings', '-Wmissing-prototypes', '-Wstrict-prototypes',
  '-Wold-style-definition', '-Wimplicit-fallthrough', '-Wlogical-op', '-Wduplicated-cond', '-Wconversion')

# Headers are included by their path from the top: "common/probe/machine.h".
top = include_directories('.')

threads = dependency('threads')
protobuf_c = dependency('libprotobuf-c')

subdir('common')
subdir('proto')
subdir('daemon')
subdir('client')
subdir('systemd')
subdir('kubernetes')
subdir('prometheus')
subdir('man')
if get_option('tests')
  subdir('tests')
endif
