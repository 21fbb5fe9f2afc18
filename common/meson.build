subdir('base')
subdir('probe')
