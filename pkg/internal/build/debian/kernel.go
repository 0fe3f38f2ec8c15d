package debian

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"imgbuild/internal/sys/command"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/lock"
)

// driverSet says which modules an OS keeps beyond the usual.
type driverSet struct{ All, Wireless bool }

// driversFor takes firmware as a sign of hardware beyond the usual.
func driversFor(bp *blueprint.Blueprint) driverSet {
	has := func(prefix string) bool {
		return slices.ContainsFunc(bp.Packages, func(pkg blueprint.Package) bool { return strings.HasPrefix(pkg.Name, prefix) })
	}
	return driverSet{All: bp.Customizations.Kernel.AllDrivers || has("firmware-"), Wireless: has(blueprint.SupplicantPackage)}
}

// wirelessRules follow those of files/bootstrap/drivers, in an OS with Wi-Fi.
const wirelessRules = "+drivers/net/wireless\n+net/wireless\n+net/mac80211\n"

// unpackKernel puts the kernel beside its modules, where ostree looks for it.
func unpackKernel(ctx context.Context, packages []lock.Package, drivers driverSet, dir string) error {
	if err := unpack(ctx, inputDebs(packages), dir); err != nil {
		return err
	}
	kernels, _ := filepath.Glob(dir + "/boot/vmlinuz-*")
	if len(kernels) != 1 {
		return problem.Errorf("the lock holds %d kernels, and needs one", len(kernels)).WithRemedy("run 'imgbuild lock --update'")
	}
	version := strings.TrimPrefix(filepath.Base(kernels[0]), "vmlinuz-")
	modules := filepath.Join(dir, "usr/lib/modules", version)
	// kubeadm's preflight check reads the config.
	for _, name := range []string{"vmlinuz", "config"} {
		if err := os.Rename(filepath.Join(dir, "boot", name+"-"+version), filepath.Join(modules, name)); err != nil {
			return err
		}
	}
	index := func() error {
		return command.Run(ctx, "depmod", "--basedir", dir+"/usr", "--moduledir", "/lib/modules", version)
	}
	if err := index(); err != nil || drivers.All {
		return err
	}
	if err := removeDrivers(modules, drivers); err != nil {
		return err
	}
	return index()
}

func removeDrivers(modules string, drivers driverSet) error {
	rules, rulesErr := sources.ReadFile("files/bootstrap/drivers")
	dependencies, err := os.ReadFile(modules + "/modules.dep")
	errs := []error{rulesErr, err}
	if drivers.Wireless {
		rules = append(rules, wirelessRules...)
	}
	for _, module := range unwantedModules(string(rules), string(dependencies)) {
		errs = append(errs, os.Remove(filepath.Join(modules, module)))
	}
	return errors.Join(errs...)
}

// unwantedModules reads modules.dep, in which each line has a module and all that it needs.
func unwantedModules(rules, dependencies string) (unwanted []string) {
	needed := map[string]bool{}
	ruleLines := strings.Split(rules, "\n")
	for line := range strings.Lines(dependencies) {
		module, needs, _ := strings.Cut(line, ":")
		kept := true
		for _, rule := range ruleLines {
			if folder, keeps := strings.CutPrefix(rule, "+"); strings.HasPrefix(module, "kernel/"+folder+"/") {
				kept = keeps
			}
		}
		if !kept {
			unwanted = append(unwanted, module)
			continue
		}
		for need := range strings.FieldsSeq(needs) {
			needed[need] = true
		}
	}
	return slices.DeleteFunc(unwanted, func(module string) bool { return needed[module] })
}
