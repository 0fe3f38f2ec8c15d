//go:build integration && conformance

package conformance

import (
	"archive/tar"
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"k8s.io/client-go/util/cert"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/kube/skew"
	"imgbuild/internal/stack"
	"imgbuild/internal/testutil/testneed"
)

// file is in a layer. One whose name ends in a slash is a folder.
type file struct {
	name, content, link string
	mode                int64
}

func layerOf(t *testing.T, files ...file) v1.Layer {
	var content bytes.Buffer
	archive := tar.NewWriter(&content)
	for _, f := range files {
		header := &tar.Header{Name: f.name, Mode: cmp.Or(f.mode, 0o755), Size: int64(len(f.content)), Linkname: f.link}
		if f.link != "" {
			header.Typeflag = tar.TypeSymlink
		}
		must(t, archive.WriteHeader(header))
		_, err := archive.Write([]byte(f.content))
		must(t, err)
	}
	must(t, archive.Close())
	return static.NewLayer(content.Bytes(), types.OCIUncompressedLayer)
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return string(content)
}

// tool returns one of the programs that "make conformance" has compiled.
func tool(t *testing.T, name string) string { return testneed.Built(t, ".tools/conformance/"+name) }

// accounts are those that the tests look for in an image.
var accounts = []file{
	{name: "etc/passwd", mode: 0o644, content: "root:x:0:0::/root:/bin/sh\nwww-data:x:33:33::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n"},
	{name: "etc/group", mode: 0o644, content: "root:x:0:\nwww-data:x:33:\nnogroup:x:65534:\n"},
}

func withUser(name string) []file {
	passwd, group := accounts[0], accounts[1]
	passwd.content += name + ":x:1000:1000::/:/bin/sh\n"
	group.content += name + ":x:1000:\ngroup-defined-in-image:x:50000:" + name + "\n"
	return []file{passwd, group}
}

func debianRoot(t *testing.T) string {
	return need.DebianRoot(t, "test-images", "busybox-static", "bash-static", "bind9-dnsutils", "curl", "netcat-openbsd", "iproute2", "socat", "procps", "wget", "nginx", "apache2-bin")
}

// baseLayers returns BusyBox by itself, and Debian with the tools that the tests call.
func baseLayers(t *testing.T) (busybox, debian v1.Layer) {
	root := debianRoot(t)
	files := append([]file{{name: "tmp/", mode: 0o1777}, {name: "root/"}, {name: "bin/busybox", content: read(t, root+"/usr/bin/busybox")}}, accounts...)
	// The shell of Debian's BusyBox drops variables such as "data-1", which upstream's passes on. The tests that
	// need them call "sh". One that calls "/bin/sh" needs BusyBox's own words for an error.
	files = append(files, file{name: "usr/local/bin/sh", content: read(t, root+"/usr/bin/bash-static")})
	for applet := range strings.FieldsSeq(need.Output(t, exec.Command(root+"/usr/bin/busybox", "--list"))) {
		if applet != "busybox" {
			files = append(files, file{name: "bin/" + applet, link: "busybox"})
		}
	}
	whole := need.Output(t, exec.Command("tar", "--create", "--directory", root, "--exclude=./usr/share/[dlim][oan]*", "--exclude=./var/cache/*", "--exclude=./var/lib/*", "--exclude=./dev/*", "."))
	return layerOf(t, files...), static.NewLayer([]byte(whole), types.OCIUncompressedLayer)
}

var nginxConfig = v1.Config{Cmd: []string{"nginx", "-g", "daemon off;"}}

func nginxFiles(port int) []file {
	return []file{{name: "var/lib/nginx/"}, {name: "usr/share/nginx/html/index.html", content: "Welcome to nginx"},
		{name: "etc/nginx/nginx.conf", content: fmt.Sprintf("events {}\nhttp { access_log /dev/stdout; server { listen %d; root /usr/share/nginx/html; } }", port)}}
}

// recipes has upstream's test programs, on Debian's files where upstream has Alpine's.
func recipes(t *testing.T) map[string]recipe {
	busybox, debian := baseLayers(t)
	on := func(base v1.Layer, config v1.Config, files ...file) recipe {
		return recipe{layers: []v1.Layer{base, layerOf(t, files...)}, config: config}
	}
	program := func(path, name string) file { return file{name: path, content: read(t, tool(t, name))} }
	certificate, key, err := cert.GenerateSelfSignedCertKey("localhost", nil, nil)
	must(t, err)
	agnhost := on(debian, v1.Config{Entrypoint: []string{"/agnhost"}, Cmd: []string{"pause"}}, append(withUser("user-defined-in-image"),
		program("agnhost", "agnhost"), file{name: "agnhost-2", link: "agnhost"}, file{name: "uploads/"}, file{name: "usr/bin/sh", link: "bash"},
		file{name: "localhost.crt", content: string(certificate)}, file{name: "localhost.key", content: string(key)})...)
	picture := func(name string) recipe {
		// A test mounts this image as a volume, and looks for these words in the two files.
		data := layerOf(t, file{name: "data.json", content: fmt.Sprintf(`{"image": "%s.jpg"}`, name)},
			file{name: "etc/os-release", content: `NAME="Debian, in place of Alpine Linux"`})
		return recipe{layers: append(slices.Clone(agnhost.layers), data), config: v1.Config{Entrypoint: []string{"/agnhost"}, Cmd: []string{"test-webserver"}}}
	}
	setUID := program("bin/nnp", "nonewprivs")
	setUID.mode = 0o4755
	shell := func(user string) recipe { return on(busybox, v1.Config{User: user, Cmd: []string{"sh"}}) }
	pause := on(busybox, v1.Config{User: "65535:65535", Entrypoint: []string{"/pause"}},
		file{name: "pause", content: "#!/bin/sh\ntrap 'exit 0' TERM INT\nwhile true; do sleep 3600 & wait; done\n"})
	etcd := testneed.Built(t, "lib/imgbuild/amd64/etcd-"+skew.MinorOf(stack.Default().Etcd).String())

	return map[string]recipe{
		"agnhost": agnhost, "nautilus": picture("nautilus"), "kitten": picture("kitten"), "pause": pause,
		"busybox": shell(""), "nonroot": shell("1234"), "nginx": on(debian, nginxConfig, nginxFiles(80)...),
		"glibc-dns-testing": on(debian, v1.Config{Cmd: []string{"bash"}}),
		"nonewprivs":        on(busybox, v1.Config{Cmd: []string{"nnp"}}, setUID),
		"sample-apiserver":  on(busybox, v1.Config{Entrypoint: []string{"/sample-apiserver"}}, program("sample-apiserver", "sample-apiserver")),
		"etcd":              on(busybox, v1.Config{}, file{name: "usr/local/bin/etcd", content: read(t, etcd)}),
	}
}
