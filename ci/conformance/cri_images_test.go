//go:build integration && conformance

package conformance

import (
	"os/exec"
	"regexp"
	"slices"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"imgbuild/ci/internal/need"
)

const httpdConfig = `LoadModule mpm_event_module /usr/lib/apache2/modules/mod_mpm_event.so
LoadModule authz_core_module /usr/lib/apache2/modules/mod_authz_core.so
LoadModule dir_module /usr/lib/apache2/modules/mod_dir.so
Listen 80
User nobody
Group nogroup
PidFile /tmp/httpd.pid
DocumentRoot /usr/share/nginx/html
ErrorLog /proc/self/fd/2
`

// debianPrograms returns programs that Debian's BusyBox lacks, with their libraries.
func debianPrograms(t *testing.T, paths ...string) (files []file) {
	root := debianRoot(t)
	listing := need.Output(t, exec.Command("chroot", append([]string{root, "ldd"}, paths...)...))
	for _, path := range slices.Compact(slices.Sorted(slices.Values(regexp.MustCompile(`/[^\s:]+`).FindAllString(listing, -1)))) {
		files = append(files, file{name: path[1:], content: need.Output(t, exec.Command("chroot", root, "cat", path))})
	}
	return files
}

// criRecipes are those of Kubernetes' tests, with what cri-tools' tests need beyond them.
func criRecipes(t *testing.T) map[string]recipe {
	all := recipes(t)
	with := func(base string, files ...file) recipe {
		return recipe{layers: append(slices.Clone(all[base].layers), layerOf(t, files...)), config: all[base].config}
	}
	asUser := func(user string, files ...file) recipe {
		r := with("busybox", files...)
		r.config.User = user
		return r
	}
	for name, user := range map[string]string{
		"latest": "", "tag": "", "1": "", "2": "", "3": "",
		"user-uid": "1002", "user-username": "www-data", "user-uid-group": "1003:1003", "user-username-group": "www-data:www-data",
	} {
		all["test-image-"+name] = asUser(user)
	}
	all["test-image-predefined-group"] = asUser("default-user", withUser("default-user")...)
	all["test-image-tags"] = recipe{layers: all["busybox"].layers, config: all["busybox"].config, sameForAllTags: true}
	all["hostnet-nginx-amd64"] = with("nginx", nginxFiles(12003)...)
	httpd := with("nginx", file{name: "usr/local/bin/httpd", link: "/usr/sbin/apache2"}, file{name: "etc/apache2/apache2.conf", content: httpdConfig})
	httpd.config = v1.Config{Cmd: []string{"httpd", "-D", "FOREGROUND"}}
	all["httpd"] = httpd
	// GNU's grep writes to standard error when a binary file matches, which fails a test.
	all["nginx"] = with("nginx", file{name: "usr/local/bin/grep", link: "/usr/bin/busybox"})
	all["busybox"] = with("busybox", debianPrograms(t, "/usr/bin/ipcs", "/usr/bin/pgrep")...)
	return all
}
