// Package editsreader takes the cluster's edits from a USB stick, on a control plane. It checks the signature and
// copies the files, and the controller decides on the rest.
package editsreader

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"
	"time"

	"k8s.io/client-go/util/cert"

	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/stickedits"
	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/sys/diskfree"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/sys/filesum"
	"imgbuild/internal/text/problem"
)

const interval = 2 * time.Second

// Reader is the agent's part.
type Reader struct {
	Root string
	// Sticks calls visit with the top folder of each medium that has been plugged in since the last call.
	Sticks func(ctx context.Context, visit func(device, dir string))
	Say    func(string)

	said string
}

// Verdict says what has become of the last edits since the machine under root has booted, or is "".
func Verdict(root string) string { return fileio.Text(root, stickedits.VerdictPath) }

// Run returns when ctx ends.
func (r *Reader) Run(ctx context.Context) {
	for backoff.Sleep(ctx, interval) {
		// The controller is still working on the edits before.
		if !fileio.Exists(r.Root, stickedits.PendingPath) {
			r.Sticks(ctx, func(_, dir string) {
				if err := r.take(dir); err != nil {
					r.record("refused: " + err.Error())
				}
			})
		}
		if verdict := Verdict(r.Root); verdict != r.said && verdict != "" {
			r.said = verdict
			r.Say(verdict)
		}
	}
}

func (r *Reader) record(verdict string) {
	_, _ = fileio.Keep(filepath.Join(r.Root, stickedits.VerdictPath), []byte(verdict), 0o600) // The console has it in any case.
	r.said = verdict
	r.Say(verdict)
}

// take does nothing for a stick without edits.
func (r *Reader) take(dir string) error {
	stick, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer stick.Close()
	file, err := open(stick, stickedits.File)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	text, readErr := io.ReadAll(io.LimitReader(file, stickedits.MaxSize))
	cas, casErr := cert.CertsFromFile(filepath.Join(r.Root, kubelet.CAPath))
	if err := cmp.Or(readErr, casErr); err != nil {
		return err
	}
	edits, err := stickedits.Open(text, cas)
	if err != nil {
		return err
	}
	r.record("working on " + edits.String() + ": leave the stick in until it is done")
	for _, image := range edits.Images {
		if err := r.copyImage(stick, image); err != nil {
			return problem.Errorf("cannot copy the image %s (%w)", image.Name, err).WithRemedy("check the room in /var, or %s", stickedits.Remedy)
		}
	}
	_, err = fileio.Keep(filepath.Join(r.Root, stickedits.PendingPath), text, 0o600)
	return err
}

func (r *Reader) copyImage(stick *os.Root, image clusterspec.Image) error {
	dir, name := filepath.Join(r.Root, stickedits.ImageDir), stickedits.ArchiveName(image.SHA256)
	if fileio.Exists(dir, name) {
		return nil
	}
	if err := cmp.Or(os.MkdirAll(dir, 0o700), diskfree.Check(dir, image.Size)); err != nil {
		return err
	}
	file, err := open(stick, name)
	if err != nil {
		return err
	}
	defer file.Close()
	return filesum.Copy(filepath.Join(dir, name), file, image.Size, image.SHA256)
}

// open does not wait for the writer of a pipe.
func open(stick *os.Root, name string) (*os.File, error) {
	if info, err := stick.Stat(path.Join(stickedits.Dir, name)); err != nil || !info.Mode().IsRegular() {
		return nil, cmp.Or(err, fs.ErrNotExist)
	}
	return stick.Open(path.Join(stickedits.Dir, name))
}
