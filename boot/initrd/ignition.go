package initrd

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"imgbuild/internal/osimage/bootlayout"
)

const (
	// ignitionDir holds the config, and so secrets, until provisioning is done.
	ignitionDir   = runDir + "/ignition"
	fetchedConfig = ignitionDir + "/config.json"
	needNetwork   = ignitionDir + "/neednet"
)

// ignition runs the stages of the real Ignition.
type ignition struct{ program, platform string }

// fetchConfig has Ignition fetch the embedded config and, over it, any from outside.
func fetchConfig(ctx context.Context, args cmdline, program string, embedded []byte) (ignition, error) {
	say("first boot: running Ignition")
	platform, _ := args.value("ignition.platform.id")
	url, _ := args.value(configURLArg)
	run, file, config := ignition{program, "metal"}, "user.ign", embedded
	if url == "" && !slices.Contains(detectedPlatforms, platform) {
		// Only Ignition can read this platform, and it does so only without a user.ign.
		run.platform, file = platform, "base.d/embedded.ign"
	} else {
		outside, err := platformConfigs(ctx)
		if err != nil {
			return run, err
		}
		if config, err = layer(embedded, outside, url); err != nil {
			return run, err
		}
	}
	if err := os.MkdirAll(ignitionDir+"/base.d", 0o700); err != nil {
		return run, err
	}
	if run.platform == "metal" && sealedImage() == nil {
		if err := usePlatformHostname(ctx); err != nil {
			return run, err
		}
	}
	if len(config) > 0 {
		if err := os.WriteFile(filepath.Join(ignitionDir, file), config, 0o600); err != nil {
			return run, err
		}
	}
	if err := run.run(ctx, "fetch-offline"); err != nil || !exists(needNetwork) {
		return run, err
	}
	if err := startNetwork(ctx, embedded); err != nil {
		return run, err
	}
	say("fetching what the Ignition config refers to")
	return run, run.run(ctx, "fetch")
}

// run runs stages in order. Ignition's output is not passed on: it logs URLs and password
// hashes, and prints the whole config when a stage fails.
func (i ignition) run(ctx context.Context, stages ...string) error {
	for _, stage := range stages {
		if i.isIdle(stage) {
			continue
		}
		if stage == "disks" {
			if err := watchDisks(ctx); err != nil {
				return err
			}
		}
		cmd := exec.CommandContext(ctx, i.program, "--log-to-stdout", "--root", sysroot, "--platform", i.platform, "--stage", stage,
			"--config-cache", fetchedConfig, "--state-file", ignitionDir+"/state", "--neednet", needNetwork)
		cmd.Env = append(os.Environ(), "IGNITION_SYSTEM_CONFIG_DIR="+ignitionDir)
		if log, err := cmd.Output(); err != nil {
			return fmt.Errorf("the %s stage of Ignition failed: %s", stage, cmp.Or(failureCause(string(log)), err.Error()))
		}
	}
	return nil
}

// isIdle reports whether the fetched config gives a stage nothing to do. Starting Ignition takes
// a slow machine seconds.
func (i ignition) isIdle(stage string) bool {
	data, err := os.ReadFile(fetchedConfig)
	// On other platforms Ignition adds base configs of its own at each stage.
	return err == nil && i.platform == "metal" && isIdle(stage, data)
}

func isIdle(stage string, fetched []byte) bool {
	config, err := parseConfig(fetched)
	switch storage := config.Storage; {
	case err != nil:
	case stage == "kargs":
		return len(config.KernelArguments.ShouldExist)+len(config.KernelArguments.ShouldNotExist) == 0
	case stage == "disks", stage == "mount", stage == "umount":
		return len(storage.Disks)+len(storage.Raid)+len(storage.Luks)+len(storage.Filesystems) == 0
	}
	return false
}

func (ignition) hasLUKS() bool {
	data, _ := os.ReadFile(fetchedConfig) // The stages report a config that is missing or damaged.
	config, _ := parseConfig(data)
	return len(config.Storage.Luks) > 0
}

// programIn returns the Ignition of the OS that is being booted, whose root filesystem is mounted at dir.
func programIn(dir string, args cmdline) string {
	deployment, _ := args.value("ostree")
	return dir + deployment + bootlayout.IgnitionInOS
}

// filePaths returns the paths of the files and links in the config that Ignition fetched.
func (ignition) filePaths() ([]string, error) {
	data, err := os.ReadFile(fetchedConfig)
	if err != nil {
		return nil, err
	}
	config, err := parseConfig(data)
	var paths []string
	for _, file := range config.Storage.Files {
		paths = append(paths, file.Path)
	}
	for _, link := range config.Storage.Links {
		paths = append(paths, link.Path)
	}
	return paths, err
}

var (
	commandLine = regexp.MustCompile(`Cmd: .* Stdout: `)
	dataURL     = regexp.MustCompile(`data:[^\s"]+`)
	// A URL's user, path and query may each be a credential.
	remoteURL = regexp.MustCompile(`([a-z0-9]+://)(?:[^\s"/]*@)?([^\s"/?#]*)[^\s"]*`)
)

// failureCause picks the cause out of Ignition's log, without the secrets in it.
func failureCause(log string) string {
	var cause string
	var findings []string
	for line := range strings.Lines(log) {
		level, text, _ := strings.Cut(strings.TrimSpace(line), ":")
		text = strings.TrimSpace(text)
		if final, ok := strings.CutPrefix(text, "Ignition failed: "); ok {
			cause = final
		} else if strings.TrimSpace(level) == "CRITICAL" && strings.HasPrefix(text, "error at ") {
			findings = append(findings, text)
		}
	}
	if len(findings) > 0 {
		cause += " (" + strings.Join(findings, "; ") + ")"
	}
	cause = commandLine.ReplaceAllString(cause, "Stdout: ")
	cause = dataURL.ReplaceAllString(cause, "data:...")
	return remoteURL.ReplaceAllString(cause, "$1$2/...")
}
