package source

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/internal/testutil/testneed"
)

func serve(t *testing.T, secure bool, handler http.HandlerFunc) string {
	authority := nodetest.NewAuthority(t)
	address := authority.Host + ":8080"
	if !secure {
		nodetest.Serve(t, address, nil, handler)
		return "http://" + address
	}
	text := []byte(authority.Issue("stranger"))
	pair, err := tls.X509KeyPair(text, text)
	testneed.Must(t, err)
	nodetest.Serve(t, address, &tls.Config{Certificates: []tls.Certificate{pair}}, handler)
	return "https://" + address
}

func TestURLsFromTheKernel(t *testing.T) {
	m := nodetest.NewMachine(t)
	m.Write("proc/cmdline", `quiet imgbuild.join-url=https://a.test/?k=v "imgbuild.join_url=https://b.test/x y" x="imgbuild.join-url=no" imgbuild.join-url=https://c.test`+"\n")
	want := []string{"https://c.test", "https://a.test/?k=v", "https://b.test/x y"}
	if got := URLs(m.Root, "https://c.test", ""); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestUnverifiedURLNeedsAPin(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		for secure, refusal := range map[bool]string{false: "only with a CA pin", true: "not from a trusted CA"} {
			var requests atomic.Int32
			address := serve(t, secure, func(w http.ResponseWriter, _ *http.Request) {
				requests.Add(1)
				fmt.Fprint(w, token)
			})
			unpinned := watch(t, nodetest.NewMachine(t), Options{URLs: []string{address}})
			unpinned.awaitNotice(t, refusal)
			if requests.Load() > 0 || len(unpinned.Offers()) > 0 {
				t.Errorf("%s was asked without a pin", address)
			}
			watch(t, nodetest.NewMachine(t), Options{URLs: []string{address}, Pinned: true}).await(t, "join URL ("+address+")")
		}
	})
}

func TestURLFailuresShowNoSecret(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		for want, handler := range map[string]http.HandlerFunc{
			"404 Not Found": http.NotFound,
			"in a circle":   func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/hush", http.StatusFound) },
			"check the network": func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Location", "/hush%zz")
				w.WriteHeader(http.StatusFound)
			},
			"not a kubeconfig": func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "<html>", r.URL) },
			"limit of 256 KiB": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, strings.Repeat("x", 1<<20)) },
			"EOF":              func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		} {
			address := strings.Replace(serve(t, false, handler), "://", "://hush:hush@", 1) + "/hush?hush"
			w := watch(t, nodetest.NewMachine(t), Options{URLs: []string{address, "hush.test/hush"}, Pinned: true})
			w.awaitNotice(t, want)
			w.awaitNotice(t, "join URL 2 it is malformed")
			if strings.Contains(w.said(), "hush") {
				t.Error(w.said())
			}
		}
	})
}

func TestURLIsAskedAgainUntilItsCredentialIsGood(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		var requests atomic.Int32
		address := serve(t, false, func(w http.ResponseWriter, _ *http.Request) {
			switch requests.Add(1) {
			case 1:
				w.WriteHeader(http.StatusBadGateway)
			case 2:
				fmt.Fprint(w, nodetest.ExpiredToken)
			default:
				fmt.Fprint(w, token)
			}
		})
		w := watch(t, nodetest.NewMachine(t), Options{URLs: []string{address}, Pinned: true})
		w.await(t, "join URL ("+address+")")
		if first := w.Offers()[0]; first.Credential.Token == nodetest.ExpiredToken {
			first.Refused()
		} else {
			t.Fatal("it asked again before the first was refused")
		}
		nodetest.Eventually(t, "the new token", func() bool { return w.Offers()[0].Credential.Token == token })
	})
}
