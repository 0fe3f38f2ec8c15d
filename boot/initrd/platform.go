package initrd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"imgbuild/boot/install"
	"imgbuild/boot/spec2"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/sys/guestinfo"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
)

// maxPlatformConfig is far above what any of the platforms is meant to carry.
const maxPlatformConfig = 16 << 20

// detectedPlatforms are the values of ignition.platform.id that platformConfigs stands for.
var detectedPlatforms = []string{"", "metal", "qemu", "vmware"}

// platformConfigs returns the configs that the machine's platform offers. Ignition could
// read each, but knows one platform for each boot and ignores it when a config is embedded.
func platformConfigs(ctx context.Context) ([][]byte, error) {
	settle(ctx)
	if sealedImage() != nil {
		return nil, nil // Nobody has signed them, and a config drive may be a USB stick.
	}
	var configs [][]byte
	for _, source := range []struct {
		name string
		read func(context.Context) ([]byte, error)
	}{
		{"QEMU's fw_cfg", readFirmwareConfig},
		{"VMware's guestinfo", func(context.Context) ([]byte, error) { return guestinfo.Ignition() }},
		{"the config drive", func(ctx context.Context) ([]byte, error) { return readConfigDrive(ctx, "user_data") }},
	} {
		config, err := source.read(ctx)
		if err != nil {
			return nil, fmt.Errorf("cannot read the Ignition config in %s: %w", source.name, err)
		}
		config = bytes.TrimSpace(config)
		if len(config) == 0 {
			continue
		}
		if config[0] != '{' {
			return nil, problem.Errorf("%s holds something other than an Ignition config", source.name).WithRemedy("give it JSON, not Butane or cloud-init")
		}
		if config, err = spec2.Translate(config); err != nil {
			return nil, fmt.Errorf("the Ignition config in %s: %w", source.name, err)
		}
		say("applying the Ignition config in %s", source.name)
		configs = append(configs, config)
	}
	return configs, nil
}

// usePlatformHostname puts the name from the platform's metadata into a base config, which every other config overrides.
// Metadata that cannot be used does not stop the boot, as it may be meant for other software.
func usePlatformHostname(ctx context.Context) error {
	for _, source := range []struct {
		name string
		read func() ([]byte, error)
	}{
		{"the config drive's meta_data.json", func() ([]byte, error) { return readConfigDrive(ctx, "meta_data.json") }},
		{"VMware's guestinfo.metadata", guestinfo.Metadata},
	} {
		var name string
		metadata, err := source.read()
		if err == nil {
			name, err = hostnameIn(metadata)
		}
		if err != nil {
			say("taking no host name from %s: %v", source.name, err)
		}
		if name == "" {
			continue
		}
		config, err := hostnameConfig(name)
		if err != nil {
			return err
		}
		return os.WriteFile(ignitionDir+"/base.d/00-hostname.ign", config, 0o600)
	}
	return nil
}

func readFirmwareConfig(ctx context.Context) ([]byte, error) {
	_ = command.Run(ctx, "modprobe", "qemu_fw_cfg") // fails on other machines
	return readIfThere("/sys/firmware/qemu_fw_cfg/by_name/opt/com.coreos/config/raw")
}

func readConfigDrive(ctx context.Context, file string) ([]byte, error) {
	const dir = runDir + "/config-drive"
	drives := slices.Concat(findVolumes(ctx, "LABEL=config-2"), findVolumes(ctx, "LABEL=CONFIG-2"))
	if len(drives) == 0 {
		return nil, nil
	}
	if err := install.Mount(ctx, drives[0], dir, "-t", "iso9660,vfat", "-o", "ro"); err != nil {
		return nil, err
	}
	config, err := readIfThere(dir + "/openstack/latest/" + file)
	return config, errors.Join(err, unix.Unmount(dir, 0))
}

func readIfThere(path string) ([]byte, error) {
	if !exists(path) {
		return nil, nil
	}
	return textfile.Read(path, maxPlatformConfig)
}
