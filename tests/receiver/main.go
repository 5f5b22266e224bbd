// A backend for the exporters' tests. It takes Pyroscope pushes and OTLP profiles on loopback, decodes them with the
// protocols' own modules, and shows what arrived.
//
//	receiver PORT [TLS_PORT]   with cert.pem and key.pem of the current folder
//	GET /received       every request and profile so far, as JSON
//	GET /answer?with=X  from now on answer with the HTTP status X, or "slowly"
package main

import (
	"encoding/json"
	"log"
	"net/http"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/grafana/pyroscope/api/gen/proto/go/push/v1/pushv1connect"
)

const (
	retryAfterSeconds = "2"
	slowAnswer        = 2500 * time.Millisecond
)

type request struct {
	Path    string      `json:"path"`
	Status  int         `json:"status"`
	Millis  int64       `json:"millis"`
	Headers http.Header `json:"headers"`
}

type profile struct {
	Protocol string `json:"protocol"`
	ID       string `json:"id"`
	// Of the series or the resource.
	Labels map[string]string `json:"labels"`
	// "sample type/unit period type/unit"
	Type     string   `json:"type"`
	Period   int64    `json:"period"`
	BuildIDs []string `json:"build_ids"`
	// From "comm;root;…;leaf" to its samples.
	Stacks map[string]int64 `json:"stacks"`
}

type backend struct {
	mutex    sync.Mutex
	answer   string
	Requests []request `json:"requests"`
	Profiles []profile `json:"profiles"`
}

func (b *backend) store(decoded profile) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.Profiles = append(b.Profiles, decoded)
}

// gate notes each request, and lets it through to next unless told to fail.
func (b *backend) gate(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		b.mutex.Lock()
		answer := b.answer
		status, err := strconv.Atoi(answer)
		if err != nil {
			status = http.StatusOK
		}
		b.Requests = append(b.Requests, request{r.URL.Path, status, time.Now().UnixMilli(), r.Header.Clone()})
		b.mutex.Unlock()

		if answer == "slowly" {
			time.Sleep(slowAnswer)
		}
		if status == http.StatusTooManyRequests {
			w.Header().Set("Retry-After", retryAfterSeconds)
		}
		if status != http.StatusOK {
			http.Error(w, "told to fail", status)
			return
		}
		next.ServeHTTP(w, r)
	}
}

func main() {
	b := &backend{Requests: []request{}, Profiles: []profile{}}
	path, push := pushv1connect.NewPusherServiceHandler(pusher{b})
	http.Handle(path, b.gate(push))
	http.Handle("POST /v1development/profiles", b.gate(http.HandlerFunc(b.export)))
	http.HandleFunc("/answer", func(_ http.ResponseWriter, r *http.Request) {
		b.mutex.Lock()
		defer b.mutex.Unlock()
		b.answer = r.FormValue("with")
	})
	http.HandleFunc("/received", func(w http.ResponseWriter, _ *http.Request) {
		b.mutex.Lock()
		defer b.mutex.Unlock()
		if err := json.NewEncoder(w).Encode(b); err != nil {
			log.Print(err)
		}
	})
	if len(os.Args) > 2 {
		go func() { log.Fatal(http.ListenAndServeTLS("127.0.0.1:"+os.Args[2], "cert.pem", "key.pem", nil)) }()
	}
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Args[1], nil))
}
