//go:build integration && e2e

package rollout

import (
	"bytes"
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"testing"

	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/testutil/testneed"
)

const driverURL = "http://127.0.0.1:9515"

// browser is Chromium, driven by WebDriver.
type browser struct {
	*testing.T
	client  *http.Client
	session string
}

func openBrowser(t *testing.T, ns *testnet.Namespace, url string) *browser {
	testneed.Programs(t, "chromium", "chromedriver")
	program, _ := exec.LookPath("chromium")
	driver := ns.Command(t.Context(), "unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "chromedriver", "--port=9515")
	must(t, driver.Start())
	t.Cleanup(func() { _ = driver.Wait() })
	need.Eventually(t, timeout, "chromedriver", func() error { _, err := get(ns, driverURL+"/status"); return err })

	var request struct {
		Capabilities struct {
			AlwaysMatch struct {
				Options struct {
					Binary string   `json:"binary"`
					Args   []string `json:"args"`
				} `json:"goog:chromeOptions"`
			} `json:"alwaysMatch"`
		} `json:"capabilities"`
	}
	options := &request.Capabilities.AlwaysMatch.Options
	options.Binary = program
	options.Args = []string{"--headless", "--disable-gpu", "--disable-background-networking", "--disable-component-update", "--no-proxy-server",
		"--hide-scrollbars", "--window-size=1400,860", "--user-data-dir=" + t.TempDir()}
	if os.Geteuid() == 0 {
		options.Args = append(options.Args, "--no-sandbox")
	}
	b := &browser{T: t, client: clientIn(ns)}
	b.session = "/" + call[struct{ SessionID string }](b, http.MethodPost, "", request).SessionID
	call[*string](b, http.MethodPost, "/url", map[string]string{"url": url})
	return b
}

func call[Result, Request any](b *browser, method, path string, message Request) Result {
	b.Helper()
	body, _ := json.Marshal(message)
	request, _ := http.NewRequest(method, driverURL+"/session"+b.session+path, bytes.NewReader(body))
	response, err := b.client.Do(request)
	must(b, err)
	defer response.Body.Close()
	var answer struct{ Value json.RawMessage }
	var result Result
	must(b, json.NewDecoder(response.Body).Decode(&answer))
	if response.StatusCode != http.StatusOK {
		b.Fatalf("%s: %.500s", path, answer.Value)
	}
	must(b, json.Unmarshal(answer.Value, &result))
	return result
}

// eval returns the value of an expression, as text.
func (b *browser) eval(expression string) string {
	b.Helper()
	return call[string](b, http.MethodPost, "/execute/sync", struct {
		Script string   `json:"script"`
		Args   []string `json:"args"`
	}{"return String(" + expression + ")", []string{}})
}

// act clicks the element, or with keys types into it.
func (b *browser) act(selector, keys string) {
	b.Helper()
	for _, id := range call[map[string]string](b, http.MethodPost, "/element", map[string]string{"using": "css selector", "value": selector}) {
		action := "/click"
		if keys != "" {
			action = "/value"
		}
		call[*string](b, http.MethodPost, "/element/"+id+action, map[string]string{"text": keys})
	}
}

func (b *browser) screenshot() []byte {
	return call[[]byte](b, http.MethodGet, "/screenshot", struct{}{})
}

// showAsPhone gives the page a small phone's screen, or the window again.
func (b *browser) showAsPhone(on bool) {
	type metrics struct {
		Width  int  `json:"width"`
		Height int  `json:"height"`
		Scale  int  `json:"deviceScaleFactor"`
		Mobile bool `json:"mobile"`
	}
	request := struct {
		Command string  `json:"cmd"`
		Params  metrics `json:"params"`
	}{Command: "Emulation.clearDeviceMetricsOverride"}
	if on {
		request.Command, request.Params = "Emulation.setDeviceMetricsOverride", metrics{360, 740, 1, true}
	}
	call[struct{}](b, http.MethodPost, "/goog/cdp/execute", request)
}
