package upgrade

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/firstboot/internal/upgrade/ostree"
	"imgbuild/internal/api/release"
	"imgbuild/internal/osimage/bootcount"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/nodeconfig"
)

var must = testneed.Must

func runOSTree(t *testing.T, args ...string) string {
	t.Helper()
	output, err := ostreeOutput(args...)
	must(t, err)
	return strings.TrimSpace(output)
}

func ostreeOutput(args ...string) (string, error) {
	cmd := exec.Command("ostree", args...)
	cmd.Env = append(os.Environ(), "OSTREE_SYSROOT_DEBUG=mutable-deployments,no-xattrs", "OSTREE_NO_XATTRS=1")
	return command.Output(cmd)
}

// repository holds releases of an OS that is a few files.
type repository struct {
	t     *testing.T
	dir   string
	key   ed25519.PrivateKey
	index release.Index
}

var lockDate = time.Date(2026, 5, 1, 0, 0, 0, 0, time.UTC)

func imageOf(role nodeconfig.Role, kubernetes string) nodeconfig.Image {
	image := nodeconfig.Image{Version: 1, Role: role, Name: "shop", Distro: "debian-13", Arch: "amd64", Kubernetes: kubernetes, Created: lockDate}
	if role == nodeconfig.ControlPlane {
		image.EtcdTag = "3.5.16-0"
	}
	return image
}

// add signs the next release, with a delta from each earlier one.
func (r *repository) add(image nodeconfig.Image) release.Release {
	t, repo, sequence := r.t, "--repo="+r.dir, r.index.Newest()+1
	tree := nodetest.NewMachine(t)
	description, _ := json.Marshal(image)
	for path, content := range map[string]string{
		nodeconfig.ImagePath: string(description), "usr/lib/os-release": "ID=test\nPRETTY_NAME=test\n", "usr/etc/default": fmt.Sprint(sequence),
		"usr/lib/modules/1/vmlinuz": "kernel", "usr/lib/modules/1/initramfs.img": fmt.Sprint("initramfs ", sequence), "usr/share/ballast": rand.Text(),
	} {
		tree.Write(path, content)
	}
	made := release.Release{Sequence: sequence, Role: image.Role, Name: image.Name, Distro: image.Distro, Arch: image.Arch,
		Kubernetes: image.Kubernetes, Etcd: image.EtcdTag, Created: image.Created, ManagesKeys: image.ManagesKeys,
		Commit: runOSTree(t, repo, "commit", "--orphan", "--fsync=false", "--no-xattrs", "--tree=dir="+tree.Root)}
	object, err := os.ReadFile(filepath.Join(r.dir, release.CommitPath(made.Commit)))
	must(t, err)
	made.CommitSignature = ed25519.Sign(r.key, object)
	for _, earlier := range r.index.Releases {
		runOSTree(t, repo, "static-delta", "generate", "--inline", "--min-fallback-size=0", "--from="+earlier.Commit, "--to="+made.Commit)
		delta, err := os.ReadFile(filepath.Join(r.dir, release.DeltaPath(earlier.Commit, made.Commit)))
		must(t, err)
		sum := sha256.Sum256(delta)
		made.Deltas = append(made.Deltas, release.Delta{From: earlier.Commit, Cost: release.Cost{Download: int64(len(delta))}, SHA256: hex.EncodeToString(sum[:])})
	}
	r.index.Releases = append(r.index.Releases, r.sign(made))
	r.publish(r.index.Releases...)
	return made
}

func (r *repository) sign(made release.Release) release.Signed {
	signed, err := release.Sign(made, r.key)
	must(r.t, err)
	return signed
}

func (r *repository) publish(releases ...release.Signed) {
	text, err := release.Index{Releases: releases}.Encode()
	must(r.t, errors.Join(err, os.WriteFile(filepath.Join(r.dir, release.IndexFile), text, 0o644)))
}

// box is a real ostree system in a folder. Its boots, its ESP and its cluster are stand-ins.
type box struct {
	// ctx has the network that upgrades use.
	ctx context.Context
	*nodetest.Machine
	t     *testing.T
	repo  *repository
	first release.Release

	mutex sync.Mutex
	// booted is a deployment's name, and image its description.
	booted string
	image  nodeconfig.Image
	// fuse is how many commands run before the power fails, or negative.
	fuse                int
	rebooting, cordoned bool
	// barePod is a pod without a controller. The kubelet ends it for good when logind announces a reboot.
	barePod                 bool
	health                  Health
	skew, quorum, preflight error
	drains                  int
	said                    []string
}

var errNoPower = errors.New("the power is off")

var well = Health{Units: []string{"kubelet.service"}, MAC: "02:00:00:00:00:01", Ready: true}

func newBox(t *testing.T, image nodeconfig.Image) *box {
	testneed.Programs(t, "ostree")
	_, key, err := ed25519.GenerateKey(nil)
	must(t, err)
	b := &box{ctx: nodetest.Context(t), Machine: nodetest.NewMachine(t), t: t, repo: &repository{t: t, dir: t.TempDir(), key: key}, health: well}
	runOSTree(t, "--repo="+b.repo.dir, "init", "--mode=archive")
	b.first = b.repo.add(image)
	own := "--repo=" + b.Path("ostree/repo")
	runOSTree(t, "admin", "init-fs", "--modern", b.Root)
	runOSTree(t, "admin", "os-init", "--sysroot="+b.Root, "imgbuild")
	for _, setting := range [][2]string{{"core.min-free-space-percent", "0"}, {"core.fsync", "false"}, {"sysroot.bootloader", "none"}} {
		runOSTree(t, own, "config", "set", setting[0], setting[1])
	}
	runOSTree(t, own, "pull-local", b.repo.dir, b.first.Commit)
	runOSTree(t, own, "refs", "--create=imgbuild/amd64/worker", b.first.Commit)
	args := []string{"admin", "deploy", "--sysroot=" + b.Root, "--os=imgbuild", "--karg-none", "--karg-append=from.ignition", b.first.Commit}
	for _, arg := range image.KernelArgs {
		args = append(args, "--karg-append="+arg)
	}
	runOSTree(t, args...)
	b.Write(ostree.BootedPath, "")
	b.Write(filepath.Join("esp", bootcount.File), "")
	b.boot()
	return b
}

var deploymentLine = regexp.MustCompile(`(?m)^ *imgbuild (\S+)`)

func (b *box) menu() (names []string) {
	for _, match := range deploymentLine.FindAllStringSubmatch(runOSTree(b.t, "admin", "status", "--sysroot="+b.Root), -1) {
		names = append(names, match[1])
	}
	return names
}

// boot picks a deployment as GRUB does, and returns its commit.
func (b *box) boot() string {
	must(b.t, os.RemoveAll(b.Path(espMount)))
	index, _, err := bootcount.Take(b.Path("esp"))
	must(b.t, err)
	menu := b.menu()
	b.with(func() {
		b.booted, b.fuse, b.rebooting = menu[min(index, len(menu)-1)], -1, false
		b.image, err = nodeconfig.ParseImage([]byte(b.Read(b.own(nodeconfig.ImagePath))))
	})
	must(b.t, err)
	b.Write("proc/sys/kernel/random/boot_id", rand.Text())
	return b.booted[:64]
}

// own returns a path in the deployment that runs.
func (b *box) own(path string) string {
	return filepath.Join("ostree/deploy/imgbuild/deploy", b.booted, path)
}

func (b *box) with(use func()) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	use()
}

func (b *box) machine() *Machine {
	return &Machine{Root: b.Root, Image: b.image, Keys: []ed25519.PublicKey{b.repo.key.Public().(ed25519.PublicKey)}, Host: b, Node: b,
		Say: func(line string) { b.with(func() { b.said = append(b.said, line) }) }}
}

func (b *box) upgrade(request Request) error {
	if request.Source == "" {
		request.Source = release.Source(b.repo.dir)
	}
	if request.ReadyTimeout == 0 {
		request.ReadyTimeout = time.Hour
	}
	return b.machine().Do(b.ctx, request)
}

// judge runs until the judge is done, asks for a reboot, has lost power, or has looked that often.
func (b *box) judge(looks int) {
	ctx, cancel := context.WithCancel(nodetest.Context(b.t))
	defer cancel()
	must(b.t, b.machine().Judge(ctx, func() {
		looks--
		if b.rebooting || b.fuse == 0 || looks < 0 {
			cancel()
		}
	}))
}

// settle boots until a judge ends without a reboot, and returns the commit that runs.
func (b *box) settle() (commit string) {
	for range 5 {
		commit = b.boot()
		b.judge(500)
		if !b.rebooting {
			return commit
		}
	}
	b.t.Fatalf("it keeps rebooting: %q", b.said)
	return ""
}

func (b *box) record() record {
	r, err := loadRecord(b.Root)
	must(b.t, err)
	return r
}

// expectAtRest fails unless the box runs a commit, with no trial, counter or cordon left.
func (b *box) expectAtRest(commit string) {
	b.t.Helper()
	if r, tries := b.record(), bootcount.Read(b.Path("esp")); b.booted[:64] != commit || b.menu()[0] != b.booted ||
		r.Trial != nil || tries != bootcount.None || b.cordoned {
		b.t.Fatalf("it runs %s of %q, want %s; trial %+v, tries %d, cordoned %t; it said %q", b.booted, b.menu(), commit, r.Trial, tries, b.cordoned, b.said)
	}
}

// burn fails from the moment that the fuse has burnt down.
func (b *box) burn() (err error) {
	b.with(func() {
		if b.fuse == 0 {
			err = errNoPower
		} else if b.fuse > 0 {
			b.fuse--
		}
	})
	return err
}

func (b *box) Run(ctx context.Context, program string, args ...string) (string, error) {
	if err := errors.Join(ctx.Err(), b.burn()); err != nil {
		return "", err
	}
	switch program {
	case "mount":
		return "", os.Symlink(b.Path("esp/EFI"), filepath.Join(args[len(args)-1], "EFI"))
	case "umount":
		return "", os.Remove(filepath.Join(args[0], "EFI"))
	}
	output, err := ostreeOutput(args...)
	return strings.Replace(output, "  imgbuild "+b.booted, "* imgbuild "+b.booted, 1), err
}

func (b *box) Reboot(context.Context) error {
	b.with(func() { b.rebooting, b.barePod = true, false })
	return nil
}

func (b *box) RebootKeepingPods(context.Context) error {
	b.with(func() { b.rebooting = true })
	return nil
}

func (b *box) HasBarePods(context.Context) bool { return b.barePod }

func (b *box) Observe(context.Context, *Health) (now Health) {
	b.with(func() { now = b.health })
	return now
}

func (b *box) CheckSkew(context.Context, string) error { return b.skew }
func (b *box) ShouldDrain(context.Context, bool) bool {
	return b.health.Ready || b.health.NotReady != ""
}
func (b *box) CheckWhole(context.Context, func(string)) error { return b.preflight }

func (b *box) Drain(context.Context, func(string)) error {
	b.cordoned, b.drains = true, b.drains+1
	return b.burn()
}

func (b *box) Uncordon(context.Context) error {
	err := b.burn()
	b.cordoned = b.cordoned && err != nil
	return err
}

func (b *box) SaveSnapshot(context.Context, release.OS) error { return nil }

func (b *box) CheckQuorum(context.Context) (err error) {
	b.with(func() { err = b.quorum })
	return err
}
