package rehearse

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/sys/netns"
	"imgbuild/internal/sys/nsnode"
	"imgbuild/internal/sys/swtpm"
	"imgbuild/pkg/internal/cluster/clusterdir"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/image/personalize"
	"imgbuild/pkg/internal/stick"
	"imgbuild/pkg/internal/vm"
	"imgbuild/pkg/nodeconfig"
)

const (
	guestName = "box"
	// diskSerial is the serial number of the disk to which an ISO installs itself, and blankSize its size.
	diskSerial = "REHEARSAL"
	blankSize  = 32 << 30
)

// setup is how a guest differs from one on a good day.
type setup struct {
	// needsStick leaves the fleet key out.
	needsStick bool
	files      []clusterdir.File
	// clockError is added to the firmware's time.
	clockError time.Duration
	// secondNIC adds a network card that has the default route, and leads nowhere.
	secondNIC bool
	// drops says, for each direction, which frames the network loses.
	drops func() func(frame []byte) bool
}

// guest is a machine under QEMU.
type guest struct {
	*stage
	setup
	dir      string
	hardware nsnode.Hardware
	// cdrom is empty unless the image is an ISO.
	cdrom, disk string

	// consoles has a file for each time that it was switched on.
	consoles []string
	shown    int
	qemu     *exec.Cmd
	// tpm runs while a sealed guest is on.
	tpm     *swtpm.Process
	monitor io.Writer
	errors  bytes.Buffer
	exited  chan struct{}
	cable   *netns.Cable
	sticks  int
}

func (s *stage) addGuest(with setup) (*guest, error) {
	g := &guest{stage: s, setup: with, dir: filepath.Join(s.dir, fmt.Sprint("guest-", len(s.guests)+1)), hardware: nsnode.NewHardware()}
	g.disk, s.guests = filepath.Join(g.dir, "disk"), append(s.guests, g)
	return g, os.Mkdir(g.dir, 0o700)
}

// boot personalises a copy of the image for the stage's cluster, and switches it on.
func (s *stage) boot(ctx context.Context, with setup) (*guest, error) {
	options := personalize.Options{Cluster: s.cluster.Dir(), Name: guestName}
	if with.needsStick {
		options.Cluster = ""
	}
	if s.worker.node.Install.To != "" {
		options.InstallTo = "serial=" + diskSerial
	}
	loaded, loadErr := personalize.Load(options)
	g, err := s.addGuest(with)
	if err := errors.Join(loadErr, err); err != nil {
		return nil, err
	}
	if with.needsStick {
		loaded = loaded.Joining(s.cluster.Join(), nil)
	}
	config, err := loaded.ForMachine(guestName, with.files...).WithSealingKey(s.worker.sealingKey).RenderFor(s.worker.info, s.worker.embedded)
	if err != nil {
		return nil, err
	}
	medium := g.disk
	if s.worker.info.Format == image.ISO {
		g.cdrom = filepath.Join(g.dir, "cdrom")
		medium, err = g.cdrom, errors.Join(os.WriteFile(g.disk, nil, 0o600), os.Truncate(g.disk, blankSize))
	}
	if err := errors.Join(err, image.Personalize(ctx, s.worker.path, medium, config.Ignition, 0o600)); err != nil {
		return nil, err
	}
	return g, g.powerOn(ctx)
}

func quoted(path string) string { return strings.ReplaceAll(path, ",", ",,") }

func (g *guest) arguments(console string) []string {
	size, format := vm.DefaultSize(nodeconfig.Worker), image.Raw
	if g.worker.info.Format == image.QCOW2 {
		format = image.QCOW2
	}
	size.CPUs = min(size.CPUs, max(1, runtime.NumCPU()/2)) // CPUs that wait for each other's turn only spin.
	args := slices.Concat(g.emulator().Board(), []string{
		"-nodefaults", "-display", "none", "-monitor", "stdio",
		"-smp", strconv.Itoa(size.CPUs), "-m", strconv.Itoa(size.MemoryMiB), "-device", "virtio-rng-pci", "-device", "qemu-xhci",
		"-uuid", g.hardware.DMI["product_uuid"], "-smbios", fmt.Sprintf("type=1,serial=%s-%s", g.name, filepath.Base(g.dir)),
		"-rtc", "base=" + time.Now().Add(g.clockError).UTC().Format("2006-01-02T15:04:05"),
		"-chardev", "file,id=console,path=" + quoted(console), "-serial", "chardev:console",
		// What the guest has not flushed is lost with its memory, so the host need not flush too.
		"-drive", fmt.Sprintf("if=none,id=disk,cache=unsafe,format=%s,file=%s", format, quoted(g.disk)),
		"-device", "virtio-blk-pci,drive=disk,bootindex=1,serial=" + diskSerial,
	})
	if g.worker.sealingKey != nil {
		args = append(args, g.sealedArguments()...)
	}
	if g.secondNIC { // It comes first, as Vagrant's does.
		args = append(args, "-netdev", "user,id=nat,ipv6=off", "-device", "virtio-net-pci,netdev=nat,romfile=")
	}
	if g.cdrom != "" {
		drive := "ide-cd"
		if g.worker.info.Image.Arch == cpuarch.ARM64 {
			args, drive = append(args, "-device", "virtio-scsi-pci"), "scsi-cd"
		}
		args = append(args, "-drive", "if=none,id=cdrom,readonly=on,format=raw,file="+quoted(g.cdrom), "-device", drive+",drive=cdrom,bootindex=2")
	}
	return append(args, "-netdev", "socket,id=lan,fd=3", "-device", "virtio-net-pci,netdev=lan,romfile=,mac="+g.hardware.MAC.String())
}

func (g *guest) tamper() netns.Tamper {
	lost := func([]byte) bool { return false }
	if g.drops != nil {
		lost = g.drops()
	}
	return func(frame []byte) []byte {
		if lost(frame) {
			return nil
		}
		return frame
	}
}

func (g *guest) powerOn(ctx context.Context) (err error) {
	if g.worker.sealingKey != nil {
		if err := g.powerBoardOn(ctx); err != nil {
			return err
		}
	}
	if g.cable, err = g.lan.Cable(g.tamper(), g.tamper()); err != nil {
		return err
	}
	console := filepath.Join(g.dir, fmt.Sprint("console-", len(g.consoles)+1))
	qemu := exec.Command(g.emulator().Program(), g.arguments(console)...)
	// In a session of its own, Ctrl-C reaches the rehearsal alone, which tidies up.
	qemu.Stderr, qemu.ExtraFiles, qemu.SysProcAttr = &g.errors, []*os.File{g.cable.End}, &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	if g.monitor, err = qemu.StdinPipe(); err == nil {
		err = g.lan.Do(qemu.Start)
	}
	if err != nil {
		g.cable.Close()
		return err
	}
	exited := make(chan struct{})
	go func() {
		_ = qemu.Wait() // It ends by a signal, or has said why.
		close(exited)
	}()
	g.qemu, g.exited, g.consoles, g.shown, g.readyAt = qemu, exited, append(g.consoles, console), 0, time.Time{}
	if g.began.IsZero() {
		g.began = time.Now()
	}
	g.sayf("power on")
	return nil
}

func (g *guest) powerCut() {
	if g.qemu != nil {
		_ = g.qemu.Process.Kill()
		<-g.exited
		g.cable.Close()
		g.qemu = nil
	}
	if g.tpm != nil {
		g.tpm.Stop()
		g.tpm = nil
	}
}

// plugStick writes a join stick as 'imgbuild stick write' does, and returns its image.
func (g *guest) plugStick(ctx context.Context, ttl time.Duration) (string, error) {
	if err := g.awaitCluster(ctx); err != nil {
		return "", err
	}
	token, err := g.api.CreateToken(ctx, ttl, "")
	if err != nil {
		return "", err
	}
	content := stick.Content{Credential: token.Kubeconfig, Expires: token.Expires}
	if key := g.worker.sealingKey; key != nil {
		content.SigningKey = key.Settings
	}
	if ttl < time.Minute {
		time.Sleep(time.Until(token.Expires.Add(time.Second)))
	}
	return g.plug(content.WriteImage)
}

// plug returns the image of the stick that fill has written.
func (g *guest) plug(fill func(*os.File) error) (string, error) {
	g.sticks++
	id := fmt.Sprint("stick", g.sticks)
	file, err := os.OpenFile(filepath.Join(g.dir, id+".img"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return "", err
	}
	if err := errors.Join(fill(file), file.Close()); err != nil {
		return "", err
	}
	g.sayf("a stick is plugged in")
	_, err = fmt.Fprintf(g.monitor, "drive_add 0 %q\ndevice_add usb-storage,removable=on,drive=%s\n", "if=none,format=raw,id="+id+",file="+quoted(file.Name()), id)
	return file.Name(), err
}
