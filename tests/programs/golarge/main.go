// Links in much of the standard library, to have many functions to name.
package main

import (
	"encoding/json"
	"go/types"
	"html/template"
	"net/http"
	"os"
)

func main() {
	if len(os.Args) < 2 {
		return
	}
	page := template.Must(template.New("page").Parse(os.Args[1]))
	panic(http.ListenAndServe("127.0.0.1:0", http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		checked, _ := new(types.Config).Check(in.URL.Path, nil, nil, nil)
		_ = json.NewEncoder(out).Encode(checked)
		_ = page.Execute(out, checked)
	})))
}
