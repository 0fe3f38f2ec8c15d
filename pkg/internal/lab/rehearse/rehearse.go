// Package rehearse boots a worker image through bad days, and says whether it came to be Ready.
//
// Each scenario has a stage of its own: a LAN with no way out, a new cluster whose control plane runs
// in namespaces, and a copy of the image under QEMU. Nothing logs in to the guest.
package rehearse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"imgbuild/internal/sys/nsnode"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/image/personalize"
	"imgbuild/pkg/internal/image/sealingkey"
	"imgbuild/pkg/internal/vm"
	"imgbuild/pkg/internal/vm/local"
	"imgbuild/pkg/nodeconfig"
)

// Request says what to rehearse.
type Request struct {
	// Image is a worker's image. Empty means an image built from Blueprint, which may be empty too.
	Image, Blueprint string
	// Arch is that of the image to build. Empty leaves it to the blueprint.
	Arch string
	// SealingKey is the file of a sealed Image's key.
	SealingKey string
	Scenarios  []Scenario
	// Timeout bounds each wait for the guest.
	Timeout  time.Duration
	Lock     string
	Progress io.Writer
}

// Outcome is how a scenario has ended.
type Outcome string

// The outcomes.
const (
	Pass Outcome = "pass"
	Fail Outcome = "fail"
	// Skip is for a scenario that does not fit the image, and for those after an error.
	Skip Outcome = "skip"
)

// Result is the outcome of one scenario.
type Result struct {
	Scenario string  `json:"scenario"`
	Outcome  Outcome `json:"outcome"`
	// Seconds is the time from the first power-on to the last Ready, or to the failure.
	Seconds float64 `json:"seconds"`
	Reason  string  `json:"reason,omitempty"`
	// Diagnoses are the codes that the guest has shown, in order.
	Diagnoses []string `json:"diagnoses,omitempty"`
	// Console has the lines of imgbuild's, from all boots.
	Console string `json:"console,omitempty"`
}

// rehearsal is what the scenarios share.
type rehearsal struct {
	Request
	dir                  string
	worker, controlPlane testedImage
	// sealedWorker is for the scenarios that need one. It is the zero value if there is none.
	sealedWorker testedImage
	kvm          bool
}

type testedImage struct {
	path     string
	info     image.Info
	embedded []byte
	node     nodeconfig.Config
	// sealingKey is nil for a plain image.
	sealingKey *sealingkey.Key
}

func readImage(path string) (i testedImage, err error) {
	i.path = path
	if i.info, i.embedded, err = image.Read(path); err == nil {
		i.node, _, err = personalize.NodeConfig(i.embedded)
	}
	return i, err
}

func (i testedImage) runsLive() bool {
	return i.info.Format == image.ISO && i.node.Install.To == ""
}

// Run returns a result for each scenario once it has begun, also with an error. A scenario that fails is no error.
func Run(ctx context.Context, request Request) (results []Result, err error) {
	r := &rehearsal{Request: request}
	if err := r.preflight(); err != nil {
		return nil, err
	}
	// Disks take gigabytes, and /tmp is often in memory.
	if r.dir, err = os.MkdirTemp(tempDir(), "imgbuild-rehearsal-"); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(r.dir)) }()
	if err := r.makeImages(ctx); err != nil {
		return nil, err
	}
	r.kvm = local.KVMWorks(ctx)
	if r.emulator().IsEmulated() {
		fmt.Fprintln(r.Progress, "notice: KVM cannot run the image here, so the guest is emulated and each boot takes minutes")
	}
	for _, scenario := range r.Scenarios {
		result := Result{Scenario: scenario.Name, Outcome: Skip, Reason: "the rehearsal had ended"}
		if err == nil {
			if result, err = r.play(ctx, scenario); err != nil {
				err = fmt.Errorf("cannot stage %s: %w", scenario.Name, err)
				result.Outcome, result.Reason = Fail, err.Error()
			}
			fmt.Fprintf(r.Progress, "%s: %s\n", scenario.Name, result.Outcome)
		}
		results = append(results, result)
	}
	return results, err
}

func tempDir() string { return cmp.Or(os.Getenv("TMPDIR"), "/var/tmp") }

func (r *rehearsal) preflight() (err error) {
	if r.Image != "" {
		if r.worker, err = readWorker(r.Image); err != nil {
			return err
		}
		if err := r.worker.takeSealingKey(r.SealingKey); err != nil {
			return err
		}
	}
	if err := nsnode.CheckHost(); err != nil {
		return problem.Errorf("a rehearsal has a network and a control plane of its own, and %w", err).WithRemedy("run this with sudo on a Linux host")
	}
	arch := r.worker.info.Image.Arch
	if r.Image == "" {
		if arch, err = r.workerSource().Architecture(); err != nil {
			return err
		}
	}
	return vm.QEMU{Arch: arch}.Check()
}

func (r *rehearsal) workerSource() build.Source {
	return build.Source{Role: nodeconfig.Worker, Arch: r.Arch, Blueprint: r.Blueprint, Lock: r.Lock}
}

func (r *rehearsal) emulator() vm.QEMU { return vm.QEMU{Arch: r.worker.info.Image.Arch, KVM: r.kvm} }

func readWorker(path string) (testedImage, error) {
	i, err := readImage(path)
	switch format, network := i.info.Format, i.node.Network; {
	case err != nil:
	case i.info.Foreign() || i.info.Erased:
		err = problem.Errorf("%s is not as 'imgbuild build' wrote it", path).WithRemedy("name an image that has never booted")
	case format != image.ISO && format != image.Raw && format != image.QCOW2:
		err = problem.Errorf("%s has the format %s", path, format).WithRemedy("build it with --format=qcow2, raw or iso")
	case i.info.Image.Role != nodeconfig.Worker:
		err = problem.Errorf("%s is a control plane's image, and the scenarios are a worker's", path).WithRemedy("name a worker's")
	case network.Address != "" || network.VLAN != 0 || network.NodeCIDR != "" || network.Interface != "":
		err = problem.Errorf("%s is tied to its site's network by an address, a VLAN or a node_cidr, and the rehearsal's has plain DHCP", path).
			WithRemedy("build it without those")
	}
	return i, err
}

// makeImages gives the control plane the worker's version of Kubernetes.
func (r *rehearsal) makeImages(ctx context.Context) error {
	if r.Image == "" {
		path, err := build.Blank(ctx, r.workerSource(), image.QCOW2, r.dir, r.Progress)
		if err == nil {
			r.worker, err = readWorker(path)
		}
		if err != nil {
			return err
		}
	}
	if err := r.findSealedWorker(ctx); err != nil {
		return err
	}
	usual, err := blueprint.Load(nodeconfig.ControlPlane, "")
	var own string
	if version := r.worker.info.Image.Kubernetes; err == nil && version != usual.Kubernetes.Version {
		own = filepath.Join(r.dir, "controlplane.toml")
		err = os.WriteFile(own, fmt.Appendf(nil, "[kubernetes]\nversion = %q\n", version), 0o644)
	}
	if err != nil {
		return err
	}
	path, err := build.Blank(ctx, build.Source{Role: nodeconfig.ControlPlane, Blueprint: own, Lock: r.Lock}, image.ISO, r.dir, r.Progress)
	if err == nil {
		r.controlPlane, err = readImage(path)
	}
	return err
}

// play fails only if the fault is the rehearsal's own.
func (r *rehearsal) play(ctx context.Context, scenario Scenario) (result Result, err error) {
	result = Result{Scenario: scenario.Name, Outcome: Pass}
	worker := r.worker
	if scenario.NeedsSealed {
		worker = r.sealedWorker
	}
	if result.Reason = r.whySkipped(scenario, worker); result.Reason != "" {
		result.Outcome = Skip
		return result, nil
	}
	s, err := newStage(ctx, r, scenario.Name, worker)
	defer func() { err = errors.Join(err, s.close()) }()
	if err != nil {
		return result, err
	}
	err = scenario.play(ctx, s)
	result.Console, result.Diagnoses = s.transcript()
	result.Seconds = s.elapsed().Round(time.Second).Seconds()
	if failed, isFailure := errors.AsType[failure](err); isFailure && ctx.Err() == nil {
		result.Outcome, result.Reason = Fail, failed.Error()
		return result, nil
	}
	return result, err
}

// whySkipped returns "" for a scenario that can be played.
func (r *rehearsal) whySkipped(scenario Scenario, worker testedImage) string {
	switch {
	case scenario.NeedsSealed && worker.sealingKey == nil && r.Image == "" && checkSealedHost() != nil:
		return checkSealedHost().Error()
	case scenario.NeedsSealed && worker.sealingKey == nil:
		return "the image is not sealed"
	case scenario.NeedsDisk && worker.runsLive():
		return "the image runs live and keeps nothing"
	case worker.sealingKey != nil:
		return scenario.notSealed
	}
	return ""
}

// failure is a failure of the guest, and not of the rehearsal.
type failure struct{ error }

func failf(format string, args ...any) error { return failure{fmt.Errorf(format, args...)} }
