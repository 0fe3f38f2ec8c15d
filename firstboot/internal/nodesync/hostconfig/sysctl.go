package hostconfig

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"imgbuild/internal/sys/fileio"
)

// sysctlFile sorts after any file of the image's.
const sysctlFile = "/etc/sysctl.d/zz-imgbuild-cluster.conf"

// procPath follows sysctl.d, in whose keys a slash stands for a dot in a name.
func (k *Keeper) procPath(key string) string {
	return k.path("/proc/sys" + path.Clean("/"+strings.NewReplacer(".", "/", "/", ".").Replace(key)))
}

func (k *Keeper) noteOriginals(wanted map[string]string) {
	for key := range wanted {
		value, err := os.ReadFile(k.procPath(key))
		if _, known := k.record.Originals[key]; known || err != nil {
			continue
		}
		if k.record.Originals == nil {
			k.record.Originals = map[string]string{}
		}
		k.record.Originals[key] = strings.TrimSpace(string(value))
	}
}

// setSysctls also gives each that is no longer wanted its original value.
func (k *Keeper) setSysctls(wanted map[string]string) (err error) {
	for key, original := range k.record.Originals {
		if _, kept := wanted[key]; !kept {
			_ = k.setSysctl(key, original) // Some can be changed only once, and get it back at the next boot.
		}
	}
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		err = cmp.Or(err, k.setSysctl(key, wanted[key]))
	}
	return err
}

func (k *Keeper) setSysctl(key, value string) error {
	if !fileio.Exists(k.procPath(key)) {
		return fmt.Errorf("the kernel has no sysctl %s, or its module is not loaded", key)
	}
	if slices.Equal(strings.Fields(fileio.Text(k.procPath(key))), strings.Fields(value)) {
		return nil
	}
	if err := os.WriteFile(k.procPath(key), []byte(value+"\n"), 0o644); err != nil {
		return fmt.Errorf("the kernel refuses %s = %s (%w)", key, value, errors.Unwrap(err))
	}
	return nil
}

// keepSysctlFile has the next boot start with the good values.
func (k *Keeper) keepSysctlFile() error {
	var text []byte
	good := k.record.Good.Sysctl
	maps.DeleteFunc(k.record.Originals, func(key, _ string) bool { return good[key] == "" })
	for _, key := range slices.Sorted(maps.Keys(good)) {
		text = fmt.Appendf(text, "%s = %s\n", key, good[key])
	}
	if text != nil {
		text = append([]byte(header), text...)
	}
	_, err := k.keepFile(sysctlFile, text, 0o644)
	return err
}
