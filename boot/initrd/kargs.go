package initrd

import (
	"fmt"
	"os"
	"slices"

	"imgbuild/internal/osimage/bootmenu"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// rebootRequest exists when the running kernel lacks the arguments that Ignition wants.
const rebootRequest = runDir + "/reboot-for-kargs"

// EditKernelArgs is the helper that Ignition calls for kernelArguments, with pairs of
// --should-exist or --should-not-exist and an argument.
func EditKernelArgs(flags []string) error {
	if exists(nodeconfig.LiveMarkerPath) || sealedImage() != nil {
		running, err := readCmdline()
		if err != nil {
			return err
		}
		wanted, err := applyArgFlags(running, flags)
		if err == nil && !slices.Equal(wanted, running) {
			return problem.New("a live or sealed system cannot change its kernel arguments", "set customizations.kernel.append in the blueprint")
		}
		return err
	}
	changed, err := editEntry(bootDir+"/loader", flags)
	if err != nil || !changed {
		return err
	}
	return os.WriteFile(rebootRequest, nil, 0o644)
}

// editEntry changes the default entry and the menu, and says whether the menu differs now.
func editEntry(loaderDir string, flags []string) (changed bool, err error) {
	entries, err := bootmenu.Read(loaderDir)
	if err != nil {
		return false, err
	}
	wanted, err := applyArgFlags(entries[0].Args, flags)
	if err != nil {
		return false, err
	}
	if err := entries[0].SetArgs(wanted); err != nil {
		return false, err
	}
	// The menu is compared, not the entry: power may have failed between the two.
	menu := loaderDir + "/grub.cfg"
	before, _ := os.ReadFile(menu)
	if err := bootmenu.Write(menu); err != nil {
		return false, err
	}
	after, err := os.ReadFile(menu)
	return !slices.Equal(before, after), err
}

func applyArgFlags(current, flags []string) ([]string, error) {
	args := slices.Clone(current)
	for pair := range slices.Chunk(flags, 2) {
		if len(pair) != 2 || (pair[0] != "--should-exist" && pair[0] != "--should-not-exist") {
			return nil, fmt.Errorf("cannot read the flag %q", pair[0])
		}
		for _, arg := range bootmenu.SplitArgs(pair[1]) {
			if pair[0] == "--should-not-exist" {
				args = slices.DeleteFunc(args, func(other string) bool { return other == arg })
			} else if !slices.Contains(args, arg) {
				args = append(args, arg)
			}
		}
	}
	return args, nil
}
