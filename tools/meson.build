subdir('verify')
subdir('repair')
subdir('rekey')
subdir('decrypt')
