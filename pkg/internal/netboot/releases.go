package netboot

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path"
	"strings"

	"imgbuild/internal/api/release"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/netboot/pxe"
	"imgbuild/pkg/internal/upgrade/publish"
)

const releasesPath = "/releases"

func checkReleases(dir string) error {
	if dir == "" {
		return nil
	}
	if release.Source(dir).IsURL() {
		return problem.New("--releases takes a folder", "give a URL to 'imgbuild upgrade apply' itself")
	}
	_, _, err := publish.IndexAsOf(context.Background(), release.Source(dir), 0)
	return err
}

// addReleases serves a repository as it is at each request, and nothing else that lies in its folder.
func addReleases(routes *http.ServeMux, dir string) {
	routes.HandleFunc("GET "+releasesPath+"/{name...}", func(w http.ResponseWriter, r *http.Request) {
		name := r.PathValue("name")
		if path.Clean(name) != name || !publish.IsPublic(name) {
			http.NotFound(w, r)
			return
		}
		file, err := os.OpenInRoot(dir, name)
		if err != nil {
			http.NotFound(w, r)
			return
		}
		defer file.Close()
		info, err := file.Stat()
		if err != nil || !info.Mode().IsRegular() {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/octet-stream")
		http.ServeContent(w, r, "", info.ModTime(), file)
	})
}

// RunReleases serves a repository alone until ctx ends, on every interface unless one is named.
func RunReleases(ctx context.Context, options Options, log io.Writer) error {
	if err := checkReleases(options.Releases); err != nil {
		return err
	}
	listener, hosts, err := listenForNodes(ctx, options)
	if err != nil {
		return err
	}
	var urls []string
	for _, host := range hosts {
		urls = append(urls, "http://"+netip.AddrPortFrom(host, options.HTTPPort).String()+releasesPath)
	}
	fmt.Fprintf(log, "Serving %s. Give 'imgbuild upgrade apply' the --url that the nodes reach:\n  %s\n", options.Releases, strings.Join(urls, "\n  "))
	routes := http.NewServeMux()
	addReleases(routes, options.Releases)
	if err := serveHTTP(ctx, listener, routes); ctx.Err() == nil {
		return err
	}
	return nil
}

func listenForNodes(ctx context.Context, options Options) (listener net.Listener, hosts []netip.Addr, err error) {
	if options.Interface != "" {
		link, err := pxe.FindLink(options.Interface)
		if err == nil {
			listener, err = link.ListenTCP(ctx, options.HTTPPort)
		}
		return listener, []netip.Addr{link.Address.Addr()}, err
	}
	if listener, err = new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprint(":", options.HTTPPort)); err != nil {
		return nil, nil, problem.Errorf("%w", err).WithRemedy("choose another --http-port")
	}
	addresses, _ := net.InterfaceAddrs() // They are only shown.
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
			hosts = append(hosts, prefix.Addr())
		}
	}
	if len(hosts) == 0 {
		hosts = append(hosts, netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	}
	return listener, hosts, nil
}
