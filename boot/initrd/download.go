package initrd

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"imgbuild/boot/install"
	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/text/problem"
)

const (
	// stallTime without a byte ends a try. The next one goes on from there.
	stallTime = 30 * time.Second
	// idleTries in a row that bring nothing end the download.
	idleTries = 30
	// spareMemory is what the initramfs needs beside the root image.
	spareMemory = 400 * bootlayout.Mebibyte
)

// remoteRoot is the root image on a web server. It is always verified.
type remoteRoot struct {
	// from is the URL of its folder, or of another file there.
	from    string
	fetched bool
}

func (r *remoteRoot) path(ctx context.Context, embedded []byte, _ bool) (string, error) {
	const path = mediumDir + "/" + bootlayout.RootFile
	if r.fetched {
		return path, nil
	}
	live, err := readLive()
	if err != nil {
		return "", err
	}
	from, err := url.Parse(r.from)
	if err != nil || from.Scheme != "http" && from.Scheme != "https" {
		return "", problem.Errorf("%s= is no http or https URL", bootlayout.FromArg).
			WithRemedy("give that of the PXE image's folder, with a slash at its end")
	}
	var memory unix.Sysinfo_t
	if needed := live.Size + spareMemory; unix.Sysinfo(&memory) == nil && int64(memory.Totalram) < needed {
		return "", problem.Errorf("a network boot needs %d MiB of memory, and this machine has %d", needed>>20, memory.Totalram>>20).
			WithRemedy("write a raw image to its disk")
	}
	if err := startNetwork(ctx, embedded); err != nil {
		return "", err
	}
	if err := install.Mount(ctx, "tmpfs", mediumDir, "-t", "tmpfs", "-o", fmt.Sprintf("mode=0755,size=%d", live.Size+bootlayout.Mebibyte)); err != nil {
		return "", err
	}
	say("fetching the system from %s", from.Host)
	err = download(ctx, from.ResolveReference(&url.URL{Path: bootlayout.RootFile}), path, live, 2*time.Second)
	r.fetched = err == nil
	return path, err
}

func (*remoteRoot) ignition(context.Context, cmdline) (string, error) {
	return bootlayout.IgnitionInInitramfs, nil
}

func download(ctx context.Context, from *url.URL, path string, live bootlayout.Live, pause time.Duration) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer file.Close()
	hash := sha256.New()
	for have, idle := int64(0), 0; have < live.Size; {
		got, err := fetchRest(ctx, from, io.MultiWriter(file, hash), have, live.Size)
		have, idle = have+got, idle+1
		if got > 0 {
			idle = 0
		}
		if errors.Is(err, errOtherRoot) || idle == idleTries {
			return fmt.Errorf("cannot fetch %s from %s: %w", bootlayout.RootFile, from.Host, err)
		} else if err != nil {
			time.Sleep(pause)
		}
	}
	if hex.EncodeToString(hash.Sum(nil)) != live.SHA256 {
		return fmt.Errorf("%s from %s has the wrong digest: %w", bootlayout.RootFile, from.Host, errOtherRoot)
	}
	return nil
}

var errOtherRoot = problem.New("it is not the one that belongs to this initramfs", "put all files of one PXE image on the server")

// fetchRest writes what follows the first have bytes, as far as it gets.
func fetchRest(ctx context.Context, from *url.URL, to io.Writer, have, size int64) (got int64, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stall := time.AfterFunc(stallTime, cancel)
	defer stall.Stop()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, from.String(), nil)
	if err != nil {
		return 0, err
	}
	request.Header.Set("Range", fmt.Sprintf("bytes=%d-", have))
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, errors.Unwrap(err) // Without the URL, which may hold a password.
	}
	defer response.Body.Close()
	position := have
	switch response.StatusCode {
	case http.StatusOK: // This server knows no ranges.
		position = 0
	case http.StatusPartialContent:
	default:
		return 0, problem.Errorf("the server answers %q", response.Status).WithRemedy("check the URL")
	}
	if response.ContentLength >= 0 && position+response.ContentLength != size {
		return 0, errOtherRoot
	}
	buffer := make([]byte, bootlayout.Mebibyte)
	for err == nil && position < size {
		var n int
		n, err = response.Body.Read(buffer[:min(int64(len(buffer)), size-position)])
		stall.Reset(stallTime)
		fresh := buffer[min(int64(n), max(0, have-position)):n]
		if _, err := to.Write(fresh); err != nil {
			return got, err
		}
		position, got = position+int64(n), got+int64(len(fresh))
	}
	if position == size {
		err = nil
	}
	return got, err
}
