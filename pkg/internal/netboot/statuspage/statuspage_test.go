package statuspage

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"imgbuild/pkg/internal/netboot/installs"
)

func TestCellsStayTextAndOtherSitesStayOut(t *testing.T) {
	page := New("shop", func() installs.Status {
		return installs.Status{Machines: []installs.Machine{{Name: "a", Serial: "=1+1", Model: " @x", Message: `b;"-c`}}}
	}, true)
	for host, want := range map[string]string{
		"localhost:8070": `a,,'=1+1,,,0001-01-01T00:00:00Z,,' @x,"b;'""-c"`, "[::1]:8070": "a,,", "localhost.example:8070": "ask for this page as localhost",
	} {
		response := httptest.NewRecorder()
		page.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "http://"+host+"/machines.csv", nil))
		if !strings.Contains(response.Body.String(), want) {
			t.Errorf("%s: %s", host, response.Body)
		}
	}
}
