// Package logbundle packs what explains a node's trouble, for a stick.
package logbundle

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"time"

	"imgbuild/internal/text/scrub"
)

const (
	// maxItem is how much of one output's end is kept. The whole packs to about 100 kB.
	maxItem     = 256 << 10
	itemTimeout = 30 * time.Second
)

func journal(filters ...string) []string {
	return append([]string{"journalctl", "--boot", "--no-pager", "--no-hostname", "--output=short-monotonic", "--lines=400"}, filters...)
}

// items are outputs alone: no file of the node goes in, and no pod's log.
var items = []struct {
	name    string
	command []string
}{
	{"agent.log", journal("--unit=imgbuild-firstboot", "--unit=imgbuild-judge")},
	{"kubelet.log", journal("--unit=kubelet")},
	{"containerd.log", journal("--unit=containerd")},
	{"network.log", journal("--unit=systemd-networkd", "--unit=systemd-resolved", "--unit=systemd-timesyncd", "--unit=NetworkManager")},
	{"kernel.log", journal("--dmesg")},
	{"addresses.txt", []string{"ip", "-statistics", "address"}},
	{"routes.txt", []string{"ip", "route", "show", "table", "all"}},
	{"disks.txt", []string{"df", "--human-readable", "/var"}},
}

// Make returns a gzipped tar file. secrets are taken out, beside all that looks like one.
func Make(ctx context.Context, run func(context.Context, string, ...string) (string, error), status string, secrets [][]byte) []byte {
	var packed bytes.Buffer
	packer, scrubber := gzip.NewWriter(&packed), scrub.New(secrets)
	archive := tar.NewWriter(packer)
	add := func(name, text string) {
		data := scrubber.Scrub([]byte(text)) // before the cut, which could halve a secret
		data = data[max(0, len(data)-maxItem):]
		// Writes to memory do not fail.
		_ = archive.WriteHeader(&tar.Header{Name: "logs/" + name, Size: int64(len(data)), Mode: 0o644, ModTime: time.Now()})
		_, _ = archive.Write(data)
	}
	add("status.txt", status+"\n")
	for _, item := range items {
		ctx, cancel := context.WithTimeout(ctx, itemTimeout)
		text, err := run(ctx, item.command[0], item.command[1:]...)
		cancel()
		if err != nil {
			text = fmt.Sprintln(err)
		}
		add(item.name, text)
	}
	_, _ = archive.Close(), packer.Close()
	return packed.Bytes()
}
