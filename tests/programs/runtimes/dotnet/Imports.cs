// Usage: imports
// Prints the framework's P/Invoke methods as TYPE.METHOD. The runtime lists their precompiled code in no file.

using System;
using System.IO;
using System.Linq;
using System.Reflection;

const BindingFlags Static = BindingFlags.Static | BindingFlags.Public | BindingFlags.NonPublic;

var imports =
    from path in ((string)AppContext.GetData("TRUSTED_PLATFORM_ASSEMBLIES")).Split(Path.PathSeparator)
    from type in Assembly.Load(Path.GetFileNameWithoutExtension(path)).GetTypes()
    from method in type.GetMethods(Static)
    where method.Attributes.HasFlag(MethodAttributes.PinvokeImpl)
    select $"{type.FullName}.{method.Name}";
Console.WriteLine(string.Join('\n', imports));
