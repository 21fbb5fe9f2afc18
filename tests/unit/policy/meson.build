model = static_library('model', 'helpers.c', 'main.c', 'world.c', include_directories: top)
executable('policy-model', link_whole: model, dependencies: policy)

# The model must catch each of these being taken out of the policy. Its file comes before the library's own.
foreach name, edit : {
  'clean': ['handover', 's/return device_may_clean(device) && (.*/return !device;/'],
  'holder-check': ['handover', 's/if (holders == HOLDERS_NONE) {/if (true) {/'],
  'restore': ['handover', 's/restores_power = policy->power.*/restores_power = slot == DEVICE_SLOTS;/'],
  'slice-clean': ['slices', 's/slices->dirty = true;/slices->dirty = false;/'],
  'wait-for-stop': ['slices', 's/all_have_stopped(policy, device)/(& || device)/'],
}
  mutant = custom_target('policy-without-' + name,
    input: '../../../daemon/policy/@0@.c'.format(edit[0]),
    output: 'policy-without-@0@.c'.format(name),
    command: ['sed', edit[1], '@INPUT@'],
    capture: true)
  executable('policy-model-without-' + name, mutant, link_whole: model, dependencies: policy)
endforeach
