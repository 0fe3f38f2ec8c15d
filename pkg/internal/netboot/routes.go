package netboot

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/netbootapi"
	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/pkg/internal/build/ipxe"
	"imgbuild/pkg/internal/netboot/installs"
	"imgbuild/pkg/internal/netboot/pxe"
	"imgbuild/pkg/nodeconfig"
)

const machinePath = "/machine.ipxe"

// machineRoutes are all that the LAN can reach.
func (s *server) machineRoutes() http.Handler {
	routes, loaders := http.NewServeMux(), s.loaders()
	routes.HandleFunc("GET "+pxe.LoaderPath+"{name}", func(w http.ResponseWriter, r *http.Request) {
		data, found := loaders[r.PathValue("name")]
		if !found {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/efi") // UEFI's HTTP boot asks for this.
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	})
	routes.HandleFunc("GET "+pxe.ScriptPath, func(w http.ResponseWriter, _ *http.Request) { writeScript(w, ipxe.Ask(s.url+machinePath, false)) })
	routes.HandleFunc("GET "+machinePath, s.direct)
	routes.HandleFunc("GET "+netbootapi.ImagePath("{commit}")+"{name}", s.sendFile)
	routes.HandleFunc("POST "+netbootapi.ClaimPath, s.claim)
	routes.HandleFunc("POST "+netbootapi.ReportPath, s.report)
	if s.options.Releases != "" {
		addReleases(routes, s.options.Releases)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(netbootapi.ServerHeader, "1")
		routes.ServeHTTP(w, r)
	})
}

// loaders are the files of TFTP. On UEFI, iPXE looks for autoexec.ipxe beside itself.
func (s *server) loaders() map[string][]byte {
	files := map[string][]byte{"autoexec.ipxe": ipxe.Ask(s.url+machinePath, true)}
	for _, served := range s.images.sorted() {
		// A signed loader also runs without Secure Boot, so it serves both kinds of image.
		for name, loader := range served.loaders {
			if files[name] == nil || served.isSealed() {
				files[name] = loader
			}
		}
	}
	return files
}

func writeScript(w http.ResponseWriter, script []byte) {
	w.Header().Set("Content-Type", "text/plain")
	_, _ = w.Write(script)
}

// direct tells iPXE what to boot. Nothing that a machine or the inventory says goes into the script.
func (s *server) direct(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	sighting := installs.Sighting{Hardware: hardwareOf(query["mac"], query["serial"]...), Address: peerOf(r), Model: strings.Join(query["model"], " ")}
	if len(sighting.MACs) == 0 {
		http.Error(w, "the request names no MAC", http.StatusBadRequest)
		return
	}
	// An iPXE for BIOS calls itself i386, whatever the processor.
	sighting.Arch = cpuarch.AMD64
	if query.Get("arch") == cpuarch.ARM64 {
		sighting.Arch = cpuarch.ARM64
	}
	for _, role := range []nodeconfig.Role{nodeconfig.ControlPlane, nodeconfig.Worker} {
		if s.images[imageKind{role, sighting.Arch}] == nil {
			sighting.Unserved = append(sighting.Unserved, role)
		}
	}
	switch direction := s.fleet.Boot(sighting); {
	case direction.Role != "":
		info, boot := s.images[imageKind{direction.Role, sighting.Arch}].info, ipxe.Boot
		if info.SealingKey != "" {
			boot = ipxe.BootSealed
		}
		// The arguments were checked when the image was opened.
		script, _ := boot(s.url+netbootapi.ImagePath(info.Commit), append(slices.Clone(info.KernelArgs), bootlayout.ServerArg+"="+s.url))
		writeScript(w, script)
	case direction.Installation != "":
		writeScript(w, ipxe.Disk(bootlayout.ReceiptPath(direction.Installation)))
	default:
		writeScript(w, ipxe.Disk(""))
	}
}

// hardwareOf keeps the MACs that are some, and the first serial number that is no placeholder.
func hardwareOf(macs []string, serials ...string) (hardware clusterspec.Hardware) {
	for _, text := range macs {
		if mac, err := net.ParseMAC(text); err == nil && len(mac) == 6 {
			hardware.MACs = append(hardware.MACs, mac.String())
		}
	}
	for _, serial := range serials {
		serial = strings.TrimSpace(serial)
		if hardware.Serial == "" && !clusterspec.IsPlaceholder(serial) {
			hardware.Serial = serial
		}
	}
	return hardware
}

func peerOf(r *http.Request) string {
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	return host
}

func (s *server) sendFile(w http.ResponseWriter, r *http.Request) {
	served := s.images.withCommit(r.PathValue("commit"))
	if served == nil || served.files[r.PathValue("name")] == nil {
		http.NotFound(w, r)
		return
	}
	// Each request needs a position of its own in the file.
	file, err := os.Open(fmt.Sprintf("/proc/self/fd/%d", served.files[r.PathValue("name")].Fd()))
	if err != nil {
		http.Error(w, "the server is busy", http.StatusServiceUnavailable)
		return
	}
	defer file.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(w, r, "", time.Time{}, file)
}

func (s *server) report(w http.ResponseWriter, r *http.Request) {
	report, ok := readJSON[netbootapi.Report](w, r)
	if !ok {
		return
	}
	if err := s.fleet.Report(report); errors.Is(err, installs.ErrNoTicket) {
		http.Error(w, err.Error(), http.StatusForbidden)
	} else if err != nil {
		http.Error(w, "the server cannot store that", http.StatusServiceUnavailable)
	}
}

const (
	maxConnections = 4096
	maxRequestSize = 16 << 10
	requestTimeout = 20 * time.Second
	// answerTimeout lets a root image cross a link of 2 Mbit/s.
	answerTimeout = time.Hour
)

func serveHTTP(ctx context.Context, listener net.Listener, handler http.Handler) error {
	var open atomic.Int64
	server := &http.Server{
		Handler: handler, ReadTimeout: requestTimeout, WriteTimeout: answerTimeout, IdleTimeout: requestTimeout, MaxHeaderBytes: maxRequestSize,
		// A listener that counted would hide the socket from sendfile.
		ConnState: func(conn net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				open.Add(-1)
			} else if state == http.StateNew && open.Add(1) > maxConnections {
				_ = conn.Close()
			}
		},
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	return server.Serve(listener)
}

// readJSON answers a request that it cannot read.
func readJSON[T any](w http.ResponseWriter, r *http.Request) (message T, ok bool) {
	if json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequestSize)).Decode(&message) != nil {
		http.Error(w, "the request is not JSON of the expected shape, or is past the limit of 16 KiB", http.StatusBadRequest)
		return message, false
	}
	return message, true
}

func writeJSON[T any](w http.ResponseWriter, message T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(message) // Whoever has not got it asks again.
}
